# A step reads the run's message on stdin. The JSON that it prints is appended to the message's data.
echo '{"type": "order", "amount": 4200}'
