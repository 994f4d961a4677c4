// From the repository's root, in two terminals:
//   go run ./cmd/simplemq-subscriber run -c examples/rabbitmq-rpc/config.jsonnet
//   go run ./examples/rabbitmq-rpc -client-only
local queue(name) = {
  type: 'rabbitmq',
  url: env('RABBITMQ_URL', 'amqp://guest:guest@localhost:5672/'),
  queue: name,
};

{
  request: queue('rpc-example'),
  // Replies go to the caller's reply_to. This queue takes responses that have no route.
  response: queue('rpc-example-responses'),
  handlers: [{
    name: 'upper',
    match: { 'rabbitmq.header.job': 'upper' },
    command: ['tr', 'a-z', 'A-Z'],
    response: true,
  }],
}
