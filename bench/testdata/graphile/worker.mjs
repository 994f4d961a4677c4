// Plays graphile-worker's part in a round. It answers with a line once the schema
// exists. Then each line of input is a number of jobs to drain. The first answer
// to it comes when their ends are committed, and the second, which says how many
// jobs ran, when the workers have stopped.
import { createInterface } from "node:readline";
import { setTimeout as sleep } from "node:timers/promises";
import { Logger, run, runMigrations } from "graphile-worker";
import pg from "pg";

const connections = 25;
const pgPool = new pg.Pool({ connectionString: process.argv[2], max: connections, idleTimeoutMillis: 0 });
const fail = (error) => {
  throw error;
};
pgPool.on("error", fail);
pgPool.on("connect", (client) => client.on("error", fail));

const logger = new Logger(() => (level, message) => {
  if (level === "error" || level === "warning") console.error(message);
});
const worker = {
  concurrentJobs: 24,
  maxPoolSize: connections,
  localQueue: { size: 500 },
  completeJobBatchDelay: 0,
  failJobBatchDelay: 0,
};

async function drain(jobs) {
  const last = Promise.withResolvers();
  let ran = 0;
  const job = () => {
    ran++;
    if (ran === jobs) last.resolve();
  };
  const runner = await run({ pgPool, logger, noHandleSignals: true, taskList: { job }, parsedCronItems: [], preset: { worker } });
  await last.promise;
  while ((await pgPool.query("SELECT FROM graphile_worker._private_jobs LIMIT 1")).rowCount > 0) {
    await sleep(2);
  }
  console.log(0);
  await runner.stop();
  console.log(ran);
}

await runMigrations({ pgPool, logger });
// Logging in is slow, so every connection is made before the clock starts.
for (const client of await Promise.all(Array.from({ length: connections }, () => pgPool.connect()))) {
  client.release();
}
console.log(0);
for await (const line of createInterface({ input: process.stdin })) {
  await drain(Number(line));
}
await pgPool.end();
