-- Keeps subscriber_clock within a second of the latest write.
CREATE FUNCTION subscriber_note_time() RETURNS void LANGUAGE plpgsql AS $$
BEGIN
	IF (SELECT latest FROM subscriber_clock) < clock_timestamp() - interval '1 s' THEN
		UPDATE subscriber_clock SET latest = clock_timestamp()
		WHERE ctid = (SELECT ctid FROM subscriber_clock FOR UPDATE SKIP LOCKED);
	END IF;
END $$;

-- If the server's clock has been set back, makes the records that were written as due so again, in their order.
CREATE FUNCTION subscriber_follow_clock() RETURNS void LANGUAGE plpgsql AS $$
DECLARE
	clock timestamptz;
BEGIN
	IF (SELECT latest FROM subscriber_clock) <= clock_timestamp() THEN
		RETURN;
	END IF;
	clock := clock_timestamp();
	UPDATE subscriber_clock SET latest = clock
	WHERE ctid = (SELECT ctid FROM subscriber_clock WHERE latest > clock FOR UPDATE SKIP LOCKED);
	IF NOT FOUND THEN
		RETURN;
	END IF;
	WITH hidden AS MATERIALIZED (
		SELECT ctid AS address, due FROM subscriber_records_v2 WHERE due > clock AND due <= updated FOR UPDATE SKIP LOCKED
	), step AS MATERIALIZED (
		SELECT extract(epoch FROM max(due) - clock) * interval '1 s' AS back FROM hidden
	)
	UPDATE subscriber_records_v2 r SET due = r.due - step.back, slot = r.due - step.back
	FROM hidden, step WHERE r.ctid = hidden.address;
END $$;
