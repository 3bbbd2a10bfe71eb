package memory

import "runtime"

// GrowStack gives a new goroutine the stack that encoding or decoding JSON takes.
// Growing it now copies a few frames, where growing it on the way copies dozens.
//
//go:noinline
func GrowStack() {
	var frame [8 << 10]byte
	runtime.KeepAlive(&frame)
}
