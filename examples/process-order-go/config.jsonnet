// The recipe is in main.go. Handlers and more recipes could stand here.
{
  store: { path: 'orders.db' },
  http: { listen: '127.0.0.1:8080', token: env('TOKEN', '') },
}
