//go:build !unix

package main

import (
	"os"
	"syscall"
)

var passedSignals = []os.Signal{os.Interrupt, syscall.SIGTERM}

func asksToStop(os.Signal) bool { return true }

// cameFromTerminal is always so on Windows, whose console tells every process that is attached to it.
func cameFromTerminal(os.Signal) bool { return true }
