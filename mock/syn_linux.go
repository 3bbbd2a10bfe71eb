package mock

import (
	"cmp"
	"context"
	"net"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// listenDroppingSYNs listens with a filter that drops every SYN. The kernel counts the drops on the socket,
// which is how the mock learns of a client without answering it.
func listenDroppingSYNs(addr *net.TCPAddr) (*net.TCPListener, error) {
	const flagsOffset, syn = 13, 0x02 // in the TCP header
	filter := []unix.SockFilter{
		{Code: unix.BPF_LD | unix.BPF_B | unix.BPF_ABS, K: flagsOffset},
		{Code: unix.BPF_JMP | unix.BPF_JSET | unix.BPF_K, K: syn, Jf: 1},
		{Code: unix.BPF_RET | unix.BPF_K, K: 0},
		{Code: unix.BPF_RET | unix.BPF_K, K: ^uint32(0)},
	}
	config := net.ListenConfig{Control: func(_, _ string, c syscall.RawConn) (err error) {
		controlErr := c.Control(func(fd uintptr) {
			err = unix.SetsockoptSockFprog(int(fd), unix.SOL_SOCKET, unix.SO_ATTACH_FILTER,
				&unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]})
		})
		return cmp.Or(controlErr, err)
	}}
	config.SetMultipathTCP(false) // such sockets take no filter
	l, err := config.Listen(context.Background(), "tcp", addr.String())
	if err != nil {
		return nil, err
	}
	return l.(*net.TCPListener), nil
}

// droppedNone reports whether a listener that drops SYNs is open and has certainly had no client.
func droppedNone(l *net.TCPListener) (quiet bool) {
	if c, err := l.SyscallConn(); err == nil {
		_ = c.Control(func(fd uintptr) { // not called once l is closed
			var info [unix.SK_MEMINFO_VARS]uint32
			size := uint32(unsafe.Sizeof(info))
			_, _, errno := unix.Syscall6(unix.SYS_GETSOCKOPT, fd, unix.SOL_SOCKET, unix.SO_MEMINFO,
				uintptr(unsafe.Pointer(&info)), uintptr(unsafe.Pointer(&size)), 0)
			quiet = errno == 0 && info[unix.SK_MEMINFO_DROPS] == 0
		})
	}
	return quiet
}
