package bench

import (
	"errors"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

const jetStreamSubject = "jobs"

type jetStreamJobs struct {
	round    *round
	client   jetstream.JetStream
	stream   jetstream.Stream
	consumer jetstream.Consumer
}

// jetStreamQueue embeds a server, which has no socket.
func jetStreamQueue(r *round) (queue, error) {
	embedded, err := server.NewServer(&server.Options{
		JetStream: true, StoreDir: r.task.Database, SyncAlways: true,
		DontListen: true, NoSigs: true, NoLog: true,
		MaxPending: 256 << 20, // so that a thousand large messages do not make the consumer count as slow
	})
	if err != nil {
		return nil, err
	}
	embedded.Start()
	if !embedded.ReadyForConnections(time.Minute) {
		return nil, errors.New("the server did not start")
	}
	r.durable = func() error {
		if !embedded.JetStreamConfig().SyncAlways {
			return errors.New("SyncAlways is off")
		}
		return nil
	}
	conn, err := nats.Connect("", nats.InProcessServer(embedded))
	if err != nil {
		return nil, err
	}
	j := &jetStreamJobs{round: r}
	j.client, err = jetstream.New(conn)
	if err != nil {
		return nil, err
	}
	j.stream, err = j.client.CreateStream(r.ctx, jetstream.StreamConfig{
		Name: "jobs", Subjects: []string{jetStreamSubject}, Retention: jetstream.WorkQueuePolicy, Storage: jetstream.FileStorage,
	})
	if err != nil {
		return nil, err
	}
	j.consumer, err = j.stream.CreateConsumer(r.ctx, jetstream.ConsumerConfig{
		Durable: "worker", AckPolicy: jetstream.AckExplicitPolicy, MaxAckPending: concurrency, AckWait: roundTimeout,
	})
	return j, err
}

func (j *jetStreamJobs) fill(bodies [][]byte) error {
	for _, body := range bodies {
		if _, err := j.client.PublishAsync(jetStreamSubject, body); err != nil {
			return err
		}
	}
	<-j.client.PublishAsyncComplete()
	return nil
}

// drain sends its acks without waiting, and after the last waits for the stream to be empty.
func (j *jetStreamJobs) drain(int) (func() error, error) {
	// The client drops what arrives beyond its buffer, so a pull must fit in that.
	pull := min(concurrency, nats.DefaultSubPendingBytesLimit*9/10/j.round.workload.inputBytes)
	consuming, err := j.consumer.Consume(func(m jetstream.Msg) {
		j.round.step()
		j.round.must(m.Ack())
	}, jetstream.PullMaxMessages(pull))
	if err != nil {
		return nil, err
	}
	defer consuming.Stop()
	<-j.round.lastStep
	for {
		finished, err := j.finished()
		if finished == j.round.expectedRuns || err != nil {
			return nothing, err
		}
		time.Sleep(2 * time.Millisecond)
	}
}

// finished relies on a work queue deleting what is acked.
func (j *jetStreamJobs) finished() (int, error) {
	info, err := j.stream.Info(j.round.ctx)
	if err != nil {
		return 0, err
	}
	return int(info.State.LastSeq - info.State.Msgs), nil
}
