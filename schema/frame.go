package schema

import (
	"encoding/binary"
	"fmt"
	"strconv"

	"github.com/weir/weir/broker"
)

// The headers that can hold a schema's id, in place of a prefix.
const (
	keyHeader   = "__key_schema_id"
	valueHeader = "__value_schema_id"
)

// An id is written as a magic byte, and then a big-endian number or a GUID.
const (
	numberMagic = 0
	numberSize  = 1 + 4
	guidMagic   = 1
	guidSize    = 1 + uuidSize
)

// A schemaID names a schema by its number or by its GUID.
type schemaID struct {
	number uint32
	guid   [uuidSize]byte
	isGUID bool
}

func (id schemaID) String() string {
	if id.isGUID {
		return string(appendUUID(nil, id.guid[:]))
	}
	return strconv.FormatUint(uint64(id.number), 10)
}

// path is where the registry has the schema.
func (id schemaID) path() string {
	if id.isGUID {
		return "/schemas/guids/" + id.String()
	}
	return "/schemas/ids/" + id.String()
}

// misfit completes a sentence on a key or a body that is not what the schema describes.
func (id schemaID) misfit(cause error) error {
	return fmt.Errorf("does not fit schema %s: %w", id, cause)
}

// A frame is a key or a value, with the id of its schema.
type frame struct {
	data     []byte // the whole key or value
	id       schemaID
	inHeader bool
	afterID  []byte // the rest of the header, or else of data
}

// frameOf finds the schema of data, which is m's key or value. As in Confluent's deserializers, the header wins over
// a prefix. framed is false for a tombstone, and for data that names no schema.
func frameOf(m *broker.Message, data []byte, header string) (f frame, framed bool, err error) {
	if data == nil {
		return f, false, nil
	}
	f.data = data
	source := data
	if named, _ := m.Header(header); len(named) > 0 {
		source = named
		f.inHeader = true
	}
	switch {
	case len(source) >= numberSize && source[0] == numberMagic:
		f.id.number = binary.BigEndian.Uint32(source[1:])
		f.afterID = source[numberSize:]
		return f, f.inHeader || f.id.number != 0, nil // Ids count from 1, so five zeros begin something else.
	case !f.inHeader:
		return f, false, nil
	case len(source) >= guidSize && source[0] == guidMagic:
		f.id = schemaID{guid: [uuidSize]byte(source[1:]), isGUID: true}
		f.afterID = source[guidSize:]
		return f, true, nil
	}
	return f, false, fmt.Errorf("has the header %s, which holds no schema's id or GUID", header)
}
