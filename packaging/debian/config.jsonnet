// See /usr/share/doc/simplemq-subscriber/docs/configuration.md.
{
  // Named here, so that commands run by hand find the service's store.
  store: { path: '/var/lib/simplemq-subscriber/state.db' },
  request: { type: 'sqlite', queue: 'requests' },
  response: { type: 'sqlite', queue: 'responses' },
  handlers: [{ name: 'upper', match: { job: 'upper' }, command: ['tr', 'a-z', 'A-Z'], response: true }],
}
