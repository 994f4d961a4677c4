// From the repository's root:
//   go run ./cmd/simplemq-subscriber try -c examples/process-order/config.jsonnet --recipe process-order '{"id": "order-17"}'
local step(name, script, args=[]) = {
  name: name,
  command: ['sh', script] + args,
  dir: 'examples/process-order/steps',
  exit_codes: { reject: 65, unrecoverable: 66 },
};

{
  queues: { invoices: { concurrency: 2, rate: '10/s' } },
  recipes: [{
    name: 'process-order',
    schema: { type: 'object', required: ['id'] },
    steps: [
      step('get.order', 'get-order.sh'),
      step('update.order-state--processing', 'set-state.sh', ['processing']),
      step('perform.create-invoice', 'create-invoice.sh') { queue: 'invoices' },
      step('perform.collect-payment', 'collect-payment.sh'),
      step('update.order-state--processed', 'set-state.sh', ['processed']),
    ],
    unrecoverable: step('update.order-state--cancelled', 'set-state.sh', ['cancelled']),
  }],
}
