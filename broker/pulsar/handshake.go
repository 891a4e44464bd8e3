package pulsar

import (
	"context"
	"encoding/binary"
	"fmt"
	"io"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/weir/weir/broker/internal/hosts"
	"github.com/weir/weir/internal/base/brokerurl"
)

// checkProtocol checks, until it has passed once, that a host speaks Pulsar's protocol. On another port
// the client would try for minutes, and then say only that it timed out.
func (b *Broker) checkProtocol(ctx context.Context) error {
	if b.protocolChecked.Load() {
		return nil
	}
	// The hosts are asked at once, so that a silent one holds nothing up.
	_, err := hosts.Race(ctx, b.hosts, 0, func(ctx context.Context, i int) (struct{}, error) {
		return struct{}{}, b.handshake(ctx, b.hosts[i])
	}, nil)
	if err == nil {
		b.protocolChecked.Store(true)
	}
	return err
}

// handshake sends a host Pulsar's first frame, and checks that a frame comes back.
func (b *Broker) handshake(ctx context.Context, host string) error {
	hello, err := b.connectFrame()
	if err != nil {
		return err
	}
	conn, err := b.common.Dial(ctx, host)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	context.AfterFunc(ctx, func() { _ = conn.Close() })
	var size [4]byte
	_, err = conn.Write(hello)
	if err == nil {
		_, err = io.ReadFull(conn, size[:])
	}
	if fix := brokerurl.ExplainTLS(err); fix != nil {
		return fix
	} else if err != nil || size[0] != 0 {
		return fmt.Errorf("no answer in Pulsar's protocol from %s; give the broker's own port, 6650 by default or 6651 with pulsar+ssl://, and the admin API's as the URL's admin", host)
	}
	return nil
}

// connectFrame encodes a CONNECT command. It has the login, so that the broker counts no failed one.
func (b *Broker) connectFrame() ([]byte, error) {
	field := func(to []byte, number protowire.Number, value string) []byte {
		return protowire.AppendString(protowire.AppendTag(to, number, protowire.BytesType), value)
	}
	const clientVersion, authData, authMethod, connectField = 1, 3, 5, 2
	connect := field(nil, clientVersion, "weir")
	login, err := b.login()
	if err != nil {
		return nil, err
	}
	if login != nil {
		data, err := login.GetData()
		if err != nil {
			return nil, err
		}
		connect = field(field(connect, authData, string(data)), authMethod, login.Name())
	}
	command := field([]byte{0x08, connectField}, connectField, string(connect)) // its type comes first
	frame := binary.BigEndian.AppendUint32(nil, uint32(4+len(command)))
	return append(binary.BigEndian.AppendUint32(frame, uint32(len(command))), command...), nil
}
