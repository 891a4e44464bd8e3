package handler

import (
	"bytes"
	"cmp"
	"encoding/json"
	"mime"
	"regexp"
	"strings"

	"github.com/weir/weir"
	"github.com/weir/weir/broker"
)

// content describes a message's body in HTTP's terms.
type content struct {
	mediaType string
	coding    string // how it is compressed, or ""
}

var charset = regexp.MustCompile(`^(utf-(8|16|16le|16be)|us-ascii|iso-8859-\d\d?|windows-125\d|shift_jis|euc-(jp|kr)|gbk|gb2312|gb18030|big5|koi8-[ru])$`)

// contentOf returns the media type and the coding of m's body. It does not pass a producer's content
// encoding on as it is, since a server refuses a coding that it does not know. Celery and Spring put a
// charset there, and Spring both, as in "gzip:UTF-8".
func contentOf(m *weir.Message, own attributes, defaultType string) content {
	c := content{mediaType: cmp.Or(propertyOrHeader(m, broker.ContentType), own[dataContentType], defaultType)}
	encoding := strings.ToLower(propertyOrHeader(m, broker.ContentEncoding))
	for word := range strings.FieldsFuncSeq(encoding, func(r rune) bool { return r == ':' || r == ',' || r == ' ' }) {
		word = strings.TrimPrefix(word, "x-")
		if isCompressedWith(word, m.Value) {
			c.coding = word
		} else if needsCharset(c.mediaType, word) {
			c.mediaType += "; charset=" + word
		}
	}
	return c
}

func propertyOrHeader(m *weir.Message, name string) string {
	value, ok := m.Property(name)
	if !ok {
		value, _ = m.Header(name)
	}
	return string(value)
}

// isCompressedWith reports whether the body really has this coding. A relay may have unpacked it and kept the label.
func isCompressedWith(coding string, body []byte) bool {
	switch coding {
	case "gzip":
		return bytes.HasPrefix(body, []byte("\x1f\x8b"))
	case "zstd":
		return bytes.HasPrefix(body, []byte("\x28\xb5\x2f\xfd"))
	case "deflate": // In HTTP that is zlib's format, which begins with a method and a checksum.
		return len(body) >= 2 && body[0]&0x0f == 8 && (int(body[0])<<8|int(body[1]))%31 == 0
	case "br": // Brotli has no signature.
		return len(body) > 0 && !json.Valid(body)
	default:
		return false
	}
}

// needsCharset reports whether name is a charset that the reader must be told. JSON is UTF-8 unless
// it is UTF-16, and its parsers refuse any other name.
func needsCharset(mediaType, name string) bool {
	mediaType = strings.ToLower(mediaType)
	isText := strings.HasPrefix(mediaType, "text/") && !isJSON(mediaType)
	return (isText || strings.HasPrefix(name, "utf-16")) && charset.MatchString(name) && !strings.Contains(mediaType, "charset=")
}

func isJSON(contentType string) bool {
	if contentType == DefaultContentType {
		return true // Parsing is slow, and this is the type of most messages.
	}
	media, _, _ := mime.ParseMediaType(contentType)
	return strings.HasSuffix(media, "/json") || strings.HasSuffix(media, "+json")
}
