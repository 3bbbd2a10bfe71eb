// Package replayer plays recordings back, in two ways. A [Tape] is the replay
// dialect: it stands in for a provider, while the caller, assembler and retrier
// run for real. [Run] answers NATS requests to re-stream stored events.
// Neither ever calls a provider.
package replayer
