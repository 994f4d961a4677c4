// Every command notes its call in the file "calls". Those that fail or hang do so until the file "mended" exists.
local sh(script) = ['sh', '-c', 'echo "${SIMPLEMQ_RUN_ID:-$SIMPLEMQ_HEADER_JOB} $SIMPLEMQ_STEP $SIMPLEMQ_ATTEMPT $SIMPLEMQ_IDEMPOTENCY_KEY" >>calls; ' + script];
local prints(value) = "echo '%s'" % std.manifestJsonMinified(value);
local step(name, first='') = { name: name, command: sh(first + prints({ type: name })) };
local fails(code) = 'test -e mended || { echo broken >&2; exit %d; }; ' % code;
local hangs = 'test -e mended || exec sleep 600; ';
local slowly = { retry: { max_attempts: 5, backoff: '1m' } };
local spawn(recipe, count) = {
  name: 'spawn',
  command: sh(prints({ type: 'trigger', key: 'sub-sequence.' + recipe, collect: true, messages: [{ n: n } for n in std.range(0, count - 1)] })),
};
local around(name, middle) = { name: name, steps: [step('first'), middle, step('last')] };

{
  store: std.parseJson(env('STORE', '{"path": "format1.db"}')),
  request: std.parseJson(env('REQUEST', '{"type": "sqlite", "queue": "requests"}')),
  response: std.parseJson(env('RESPONSE', '{"type": "sqlite", "queue": "responses"}')),
  handlers: [
    { name: 'echo', match: { job: 'echo' }, command: sh('cat'), response: true },
    { name: 'flaky', match: { job: 'flaky' }, command: sh(fails(1) + 'cat'), response: true } + slowly,
    { name: 'picky', match: { job: 'picky' }, command: sh(fails(65) + 'cat'), exit_codes: { reject: 65 } },
  ],
  recipes: [
    around('plain', step('middle')),
    around('rescued', step('middle', 'exit 66; ') + { exit_codes: { unrecoverable: 66 } }) + { unrecoverable: { command: sh(prints({ type: 'rescue' })) } },
    around('rejecting', step('middle', fails(65)) + { exit_codes: { reject: 65 } }),
    around('flaky', step('middle', fails(1)) + slowly),
    around('hanging', step('middle', hangs) + { timeout: '10m' }),
    around('asked', step('middle', fails(1)) + slowly) + { match: { job: 'asked' }, response: true },
    around('answered', step('middle', 'test -e release || test -e mended || exit 1; ') + { retry: { max_attempts: 5, backoff: '4s' } }) + { match: { job: 'answered' }, response: true },
    around('parent', spawn('child', 3)),
    { name: 'child', steps: [step('work', 'if grep -q \'"n":1\'; then %s fi; ' % fails(1)) + slowly] },
    around('wide', spawn('leaf', 6)),
    { name: 'leaf', steps: [step('work')] },
  ],
}
