//go:build !linux

package mock

import (
	"errors"
	"net"
)

func listenDroppingSYNs(*net.TCPAddr) (*net.TCPListener, error) { return nil, errors.ErrUnsupported }

func droppedNone(*net.TCPListener) bool { return false }
