import json
import sys

for line in sys.stdin.buffer:
    message = json.loads(line)
    if message.get("body_encoding") == "base64":
        answer = {"error": "the body is not text", "exit_code": 65}
    else:
        answer = {"body": message["body"].upper()}
    print(json.dumps({"id": message["id"], **answer}), flush=True)
