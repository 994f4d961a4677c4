// An order waits for Stripe's webhook to say that it is paid. There is no code but this config.
// demo.sh runs it: sh examples/payment-webhook/demo.sh
{
  store: { path: 'shop.db' },
  request: { type: 'sqlite', queue: 'events' },
  http: { listen: '127.0.0.1:' + env('PORT', '8080') },
  webhooks: [{ name: 'stripe', type: 'stripe', secret: must_env('STRIPE_SECRET') }],
  handlers: [
    {
      name: 'paid',
      match: { webhook: 'stripe' },
      when: '.body.type == "payment_intent.succeeded"',
      signal: { run: '.body.data.object.metadata.order', name: 'paid' },
    },
    // Stripe's other events would be kept as dead letters.
    { name: 'other-events', match: { webhook: 'stripe' }, command: ['true'] },
  ],
  recipes: [{
    name: 'order',
    steps: [
      { name: 'reserve', command: ['echo', '{"type": "reserved"}'], undo: { command: ['echo', 'released'], output: 'log' } },
      { name: 'paid', await: { timeout: '3d' } },
      { name: 'ship', command: ['echo', '{"type": "shipped"}'] },
    ],
  }],
}
