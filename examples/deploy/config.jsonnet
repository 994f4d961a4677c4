// A deploy that waits for an approval, and rolls back if the new version is unhealthy.
// demo.sh runs it: sh examples/deploy/demo.sh
local script(name) = {
  command: ['sh', dirname(std.thisFile) + '/steps/' + name + '.sh'],
  output: 'log',
  exit_codes: { unrecoverable: 66 },
};

{
  store: { path: 'deploys.db' },
  recipes: [{
    name: 'deploy',
    schema: { required: ['version'], properties: { version: { type: 'string', pattern: '^[a-z0-9.-]+$' } } },
    key: '"production"',  // one deploy at a time, in the order of their starts
    steps: [
      { name: 'build' } + script('build'),
      { name: 'approved', await: { timeout: '1d' } },
      { name: 'release', undo: script('roll-back') } + script('release'),
      { name: 'check' } + script('check'),
    ],
  }],
}
