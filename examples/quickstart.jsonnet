// Two handlers on SimpleMQ. `try` runs them with no account, since it never reads the queues' keys.
{
  request: { queue: 'requests', api_key: must_env('REQUEST_API_KEY') },
  response: { queue: 'responses', api_key: must_env('RESPONSE_API_KEY') },
  handlers: [
    {
      name: 'upper',
      match: { 'rabbitmq.routing_key': 'upper' },
      command: ['tr', 'a-z', 'A-Z'],
      max_concurrency: 8,
      response: true,
    },
    {
      name: 'count',
      match: { 'rabbitmq.routing_key': 'count' },
      command: ['wc', '-w'],
      response: true,
    },
  ],
}
