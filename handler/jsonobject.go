package handler

import (
	"bytes"
	"encoding/base64"
	"strconv"

	"github.com/tidwall/gjson"
	"github.com/tidwall/pretty"
)

// A jsonObject is a buffer that ends in an open JSON object. Its methods add members, whose names must need no escaping.
// With encoding/json, writing an event would cost more than all else that happens to a message of a batch.
type jsonObject []byte

// plainInJSON are the bytes that stand for themselves in a JSON string.
var plainInJSON = byteSetOf(func(c byte) bool { return c >= ' ' && c <= '~' && c != '"' && c != '\\' })

// openObject begins an object at the end of a buffer.
func openObject(buffer []byte) jsonObject { return append(buffer, '{') }

// close ends the object, and returns the buffer.
func (o jsonObject) close() []byte { return append(o, '}') }

// name begins a member.
func (o jsonObject) name(name string) jsonObject {
	if o[len(o)-1] != '{' {
		o = append(o, ',')
	}
	o = append(o, '"')
	o = append(o, name...)
	return append(o, '"', ':')
}

func (o jsonObject) text(name, value string) jsonObject {
	o = o.name(name)
	if !plainInJSON.hasAll(value) {
		return gjson.AppendJSONString(o, value)
	}
	o = append(o, '"')
	o = append(o, value...)
	return append(o, '"')
}

func (o jsonObject) textUnlessEmpty(name, value string) jsonObject {
	if value == "" {
		return o
	}
	return o.text(name, value)
}

func (o jsonObject) number(name string, value int64) jsonObject {
	return strconv.AppendInt(o.name(name), value, 10)
}

func (o jsonObject) base64(name string, value []byte) jsonObject {
	o = append(o.name(name), '"')
	o = base64.StdEncoding.AppendEncode(o, value)
	return append(o, '"')
}

// json adds a value that is valid JSON, without its white space.
func (o jsonObject) json(name string, value []byte) jsonObject {
	o = o.name(name)
	start := len(o)
	o = append(o, value...)
	for _, space := range []byte(" \t\r\n") {
		if bytes.IndexByte(value, space) >= 0 { // This search is many times as fast as the removal.
			return o[:start+len(pretty.UglyInPlace(o[start:]))]
		}
	}
	return o
}
