// The quickstart's handlers, on the queues of `simplemq-subscriber serve --api-key local-key`.
(import 'quickstart.jsonnet') {
  simplemq: { api_url: 'http://127.0.0.1:18080' },
  request+: { api_key: 'local-key' },
  response+: { api_key: 'local-key' },
}
