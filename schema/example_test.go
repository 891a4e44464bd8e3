package schema_test

import (
	"context"
	"fmt"

	"github.com/twmb/franz-go/pkg/sr"
	"github.com/twmb/franz-go/pkg/sr/srfake"

	"github.com/weir/weir"
	"github.com/weir/weir/schema"
)

// A Consumer calls Decode by itself, once the Registry is its Config.Decoder.
func ExampleRegistry_Decode() {
	server := srfake.New()
	defer server.Close()
	server.SeedSchema("orders-value", 1, 7, sr.Schema{Schema: `{"type": "record", "name": "Order", "fields": [
		{"name": "id", "type": "long"},
		{"name": "coupon", "type": ["null", "string"]}]}`})

	registry, err := schema.Open(server.URL())
	if err != nil {
		panic(err)
	}
	m := &weir.Message{Value: []byte("\x00\x00\x00\x00\x07" + "\x54\x02\x08FREE")}
	_, value, err := registry.Decode(context.Background(), m)
	fmt.Println(string(value), err)
	// Output: {"id":42,"coupon":"FREE"} <nil>
}
