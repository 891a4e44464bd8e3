package activemq

import (
	"reflect"
	"strings"
	"testing"
)

func TestATypedHeaderIsStoredInItsFormat(t *testing.T) {
	value := wire{Text: "7", Encoded: []byte{0x54, 7}}
	const stored = "\x01\x017\x54\x07"
	data, err := typedCodec{}.EncodeTyped(value)
	if err != nil || string(data) != stored {
		t.Errorf("it is stored as %q, with the error %v", data, err)
	}
	back, err := typedCodec{}.DecodeTyped([]byte(stored))
	if err != nil || !reflect.DeepEqual(back, value) {
		t.Errorf("it is read as %#v, with the error %v", back, err)
	}
}

func TestATypedHeaderThatCannotBeReadIsRefused(t *testing.T) {
	for data, want := range map[string]string{"": "damaged", "\x01": "damaged", "\x01\x05ab": "damaged", "\x02\x00": "needs a newer weir"} {
		if _, err := (typedCodec{}).DecodeTyped([]byte(data)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gives the error %v, want one with %q", data, err, want)
		}
	}
}
