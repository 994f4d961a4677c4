const lines = require("node:readline").createInterface({ input: process.stdin });

lines.on("line", (line) => {
  const message = JSON.parse(line);
  const answer =
    message.body_encoding === "base64"
      ? { error: "the body is not text", exit_code: 65 }
      : { body: message.body.toUpperCase() };
  console.log(JSON.stringify({ id: message.id, ...answer }));
});
