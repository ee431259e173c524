"""Fine-tuning on a user's labels. Only `worker` imports torch, in a child process."""
