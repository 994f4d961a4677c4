// From the repository's root:
//   go run ./cmd/simplemq-subscriber try -c examples/persistent/config.jsonnet -H job=python hello
local worker(name, command) = {
  name: name,
  match: { job: name },
  command: command,
  dir: 'examples/persistent',
  persistent: true,
  max_concurrency: 2,
  exit_codes: { reject: 65 },
  response: true,
};

{
  request: { type: 'sqlite', queue: 'requests' },
  response: { type: 'sqlite', queue: 'responses' },
  handlers: [worker('python', ['python3', 'upper.py']), worker('node', ['node', 'upper.js'])],
}
