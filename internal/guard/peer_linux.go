package guard

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"

	"golang.org/x/sys/unix"
)

// The messages of sock_diag(7), as in linux/inet_diag.h.
type (
	socketID struct {
		SourcePort, DestinationPort [2]byte // big-endian
		Source, Destination         [16]byte
		Interface                   uint32
		Cookie                      uint64
	}
	diagRequest struct {
		Header                 unix.NlMsghdr
		Family, Protocol, _, _ uint8
		_                      uint32 // states, which only a dump heeds
		ID                     socketID
	}
	diagReply struct {
		Header         unix.NlMsghdr
		_, State, _, _ uint8
		_              socketID
		_, _, _        uint32
		UID, Inode     uint32
	}
)

const (
	loopbackInterface = 1 // which also finds a socket that is bound to no interface
	anyCookie         = ^uint64(0)
)

var errNotConnected = errors.New("the client has no established socket on this machine")

// peerUser asks the kernel who owns the client's end of a TCP connection.
func peerUser(server, client netip.AddrPort) (uid int, err error) {
	request := diagRequest{Family: unix.AF_INET6, Protocol: unix.IPPROTO_TCP, ID: socketID{Interface: loopbackInterface, Cookie: anyCookie}}
	request.Header = unix.NlMsghdr{Len: uint32(binary.Size(request)), Type: unix.SOCK_DIAG_BY_FAMILY, Flags: unix.NLM_F_REQUEST}
	if client.Addr().Unmap().Is4() {
		request.Family = unix.AF_INET // the kernel files an IPv6 socket with mapped addresses under IPv4
	}
	binary.BigEndian.PutUint16(request.ID.SourcePort[:], client.Port())
	binary.BigEndian.PutUint16(request.ID.DestinationPort[:], server.Port())
	copy(request.ID.Source[:], client.Addr().Unmap().AsSlice())
	copy(request.ID.Destination[:], server.Addr().Unmap().AsSlice())

	reply, err := request.send()
	if err != nil {
		return 0, fmt.Errorf("look up the client's socket: %w", err)
	}
	// A socket that has been closed shows as root's, and where none matches, the kernel may answer with a listener.
	if reply.Header.Type != unix.SOCK_DIAG_BY_FAMILY || reply.State != unix.BPF_TCP_ESTABLISHED || reply.Inode == 0 {
		return 0, errNotConnected
	}
	return int(reply.UID), nil
}

func (r diagRequest) send() (reply diagReply, err error) {
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, unix.NETLINK_SOCK_DIAG)
	if err != nil {
		return reply, err
	}
	defer unix.Close(fd)
	message, _ := binary.Append(nil, binary.NativeEndian, r) // its size is fixed
	if _, err := unix.Write(fd, message); err != nil {
		return reply, err
	}
	// The kernel has answered by now. The read drops the attributes that follow the reply.
	message = make([]byte, binary.Size(reply))
	if _, err := unix.Read(fd, message); err != nil {
		return reply, err
	}
	_, err = binary.Decode(message, binary.NativeEndian, &reply)
	return reply, err
}
