//go:build !linux

package guard

import (
	"errors"
	"net/netip"
)

func peerUser(_, _ netip.AddrPort) (uid int, err error) { return 0, errors.ErrUnsupported }
