// Package remoting speaks RocketMQ's request and response protocol.
//
// RocketMQ's Go client cannot confirm a commit, lock a queue for a pull consumer or use a given
// dialer, and does not export its own transport.
package remoting

import (
	"crypto/hmac"
	"crypto/sha1"
	"encoding/base64"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"regexp"
	"slices"
	"strconv"
)

// Fields are the named values of a request or a response.
type Fields map[string]string

// Int returns a numeric field, or zero if it is missing.
func (f Fields) Int(name string) int64 {
	n, _ := strconv.ParseInt(f[name], 10, 64)
	return n
}

// A Frame is a request, or a response with the same Opaque.
type Frame struct {
	Code     int    `json:"code"`
	Language string `json:"language"`
	Version  int    `json:"version"`
	Opaque   int32  `json:"opaque"`
	Flag     int    `json:"flag"`
	Remark   string `json:"remark,omitempty"`
	Fields   Fields `json:"extFields,omitempty"`
	Body     []byte `json:"-"`
}

const (
	responseFlag = 1
	jsonHeader   = 0

	// version is the number by which brokers know release 4.9.4.
	version = 401

	// Version5 is the number of release 5.0.0. A response has that of its server.
	Version5 = 413

	// maxFrame is several times what a broker allows by default.
	maxFrame = 128 << 20
)

// ErrProtocol is the error for bytes that are no frame.
var ErrProtocol = errors.New("the answer is not in RocketMQ's protocol")

func (f *Frame) encode() ([]byte, error) {
	header, err := json.Marshal(f)
	b := binary.BigEndian.AppendUint32(make([]byte, 0, 8+len(header)+len(f.Body)), uint32(4+len(header)+len(f.Body)))
	return append(append(binary.BigEndian.AppendUint32(b, uint32(len(header))), header...), f.Body...), err
}

// readFrame reads one frame. Of a header in the binary form it takes only the code, since only a broker's own
// requests have that form here.
func readFrame(r io.Reader) (*Frame, error) {
	var head [8]byte
	if _, err := io.ReadFull(r, head[:]); err != nil {
		return nil, err
	}
	size := binary.BigEndian.Uint32(head[:])
	headerSize := binary.BigEndian.Uint32(head[4:]) & 0xffffff
	if size > maxFrame || size < 4+headerSize {
		return nil, ErrProtocol
	}
	rest := make([]byte, size-4)
	if _, err := io.ReadFull(r, rest); err != nil {
		return nil, err
	}
	f := &Frame{Body: rest[headerSize:]}
	if head[4] == jsonHeader && json.Unmarshal(rest[:headerSize], f) != nil {
		return nil, ErrProtocol
	}
	if head[4] != jsonHeader && headerSize >= 2 {
		f.Code = int(binary.BigEndian.Uint16(rest))
	}
	return f, nil
}

// A Login is an access key and its secret.
type Login struct{ Key, Secret string }

// sign adds the access key and a signature, which covers the fields' values in the order of their names, and
// the body.
func (l *Login) sign(f *Frame) {
	f.Fields["AccessKey"] = l.Key
	mac := hmac.New(sha1.New, []byte(l.Secret))
	for _, name := range slices.Sorted(maps.Keys(f.Fields)) {
		mac.Write([]byte(f.Fields[name]))
	}
	mac.Write(f.Body)
	f.Fields["Signature"] = base64.StdEncoding.EncodeToString(mac.Sum(nil))
}

// An Error is a response whose code is not that of success.
type Error struct {
	Code   int
	Remark string
}

func (e *Error) Error() string { return fmt.Sprintf("%.300s (code %d)", e.Remark, e.Code) }

// CodeOf returns the code of an *Error, or zero for any other error.
func CodeOf(err error) int {
	if e, ok := errors.AsType[*Error](err); ok {
		return e.Code
	}
	return 0
}

var bareKey = regexp.MustCompile(`([{,])(\d+):`)

// Decode reads a body. RocketMQ's JSON leaves the quotes off a key that is a number.
func Decode[T any](f *Frame, err error) (body T, _ error) {
	if err == nil {
		err = json.Unmarshal(bareKey.ReplaceAll(f.Body, []byte(`$1"$2":`)), &body)
	}
	return body, err
}
