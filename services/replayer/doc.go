// Package replayer plays recordings back, in two ways. A [Recording] is the replay
// dialect's source of chunks, in place of a provider, while the caller, assembler and retrier
// run for real. [Run] answers NATS requests to re-stream stored events.
// Neither ever calls a provider.
package replayer
