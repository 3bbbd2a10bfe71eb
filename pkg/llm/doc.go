// Package llm is the provider-neutral vocabulary of a model call: the messages
// that go in, the chunks that come out, the failures that end an attempt, and
// the one Assembler that folds chunks into a message. It knows nothing of NATS.
//
// Each wire dialect has a subpackage with an [Adapter]. An adapter called
// directly is one bare attempt: nothing retries it and nothing records it.
package llm
