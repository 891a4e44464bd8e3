package kafka_test

import (
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weir/weir/internal/verify/testkit"
	"github.com/weir/weir/rig/harness"
	"github.com/weir/weir/rig/services"
)

func TestExpressReadsWhatProducersSend(t *testing.T) {
	t.Parallel()
	express := services.StartEcho(t)
	tp := newTopic(t, 1)
	produce := func(body []byte, headers ...string) {
		record := &kgo.Record{Topic: tp.name, Value: body}
		for i := 0; i < len(headers); i += 2 {
			record.Headers = append(record.Headers, kgo.RecordHeader{Key: headers[i], Value: []byte(headers[i+1])})
		}
		tp.produce(record)
	}
	trace := strings.Repeat("t", 10_000)
	produce(services.Gzip(t, services.Order("zipped")), "content-encoding", "gzip")
	produce(services.Order("charset"), "content-encoding", "utf-8")
	produce(services.Order("event"), "ce_id", "evt-7", "ce_type", "shop.order.paid", "ce_source", "/shop", "ce_tenant", "blue")
	produce(services.Order("large"), "blob", strings.Repeat("x", 21_000), "tenant", "blue")
	produce(services.Order("trace"), "stack_trace", trace)
	weir := harness.Weir(t, "run", "--topic", tp.name, "--group", tp.name, "--http", express.URL+"/echo", "--key", "json:order")

	testkit.Equal(t, "the key of a compressed body", express.Await(t, "zipped").Headers["weir-key"], "zipped")
	testkit.Equal(t, "a charset as a coding", express.Await(t, "charset").Headers["content-encoding"], "")
	event := express.Await(t, "event").Headers
	testkit.Equal(t, "the event", [4]string{event["ce-id"], event["ce-type"], event["ce-source"], event["ce-tenant"]}, [4]string{"evt-7", "shop.order.paid", "/shop", "blue"})
	large := express.Await(t, "large").Headers
	testkit.Equal(t, "beside a large header", large["weir-omitted"]+" "+large["weir-header-tenant"], "Header-blob blue")
	testkit.Equal(t, "a header that fits once arrives", express.Await(t, "trace").Headers["weir-header-stack_trace"] == trace, true)
	weir.Stop(t)
	testkit.Contains(t, weir.Log.String(), "left out", "offset=3 omitted=Header-blob")
	testkit.Equal(t, "failures", weir.Log.Count("handler failed"), 0)
}
