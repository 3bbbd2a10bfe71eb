//go:build !linux

package mock

import (
	"errors"
	"net"
)

func listenDeaf(*net.TCPAddr) (*net.TCPListener, error) { return nil, errors.ErrUnsupported }

func unvisited(*net.TCPListener) bool { return false }
