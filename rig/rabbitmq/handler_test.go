package rabbitmq_test

import (
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/weir/weir/internal/verify/testkit"
	"github.com/weir/weir/rig/harness"
	"github.com/weir/weir/rig/services"
)

func TestExpressReadsWhatProducersSend(t *testing.T) {
	t.Parallel()
	express, q := services.StartEcho(t), newQueue(t, kinds["classic"])
	event := func(prefix string) amqp.Table {
		return amqp.Table{prefix + "id": "evt-7", prefix + "type": "shop.order.paid", prefix + "source": "/shop", prefix + "rank": 3, prefix + "time": time.Unix(86400, 0)}
	}
	onChannel(t, func(ch *amqp.Channel) error {
		for _, p := range []amqp.Publishing{
			{Body: services.Gzip(t, services.Order("zipped")), ContentEncoding: "gzip"},
			{Body: services.Gzip(t, services.Order("spring")), ContentEncoding: "gzip:UTF-8"},
			{Body: services.Order("celery"), ContentEncoding: "utf-8"},
			{Body: services.Order("colon"), Headers: event("cloudEvents:")},
			{Body: services.Order("underscore"), Headers: event("cloudEvents_")},
		} {
			p.ContentType = "application/json"
			if err := ch.PublishWithContext(t.Context(), "", q.name, false, false, p); err != nil {
				return err
			}
		}
		return nil
	})
	weir := harness.Weir(t, "run", "--queue", q.name, "--http", express.URL+"/echo", "--key", "json:order")

	for order, coding := range map[string]string{"zipped": "gzip", "spring": "gzip", "celery": ""} {
		got := express.Await(t, order).Headers
		testkit.Equal(t, "the key and the coding", got["weir-key"]+" "+got["content-encoding"], order+" "+coding)
	}
	for _, order := range []string{"colon", "underscore"} {
		got := express.Await(t, order).Headers
		testkit.Equal(t, "the event", [5]string{got["ce-id"], got["ce-type"], got["ce-source"], got["ce-rank"], got["ce-time"]},
			[5]string{"evt-7", "shop.order.paid", "/shop", "3", "1970-01-02T00:00:00Z"})
	}
	weir.Stop(t)
	testkit.Equal(t, "failures", weir.Log.Count("handler failed"), 0)
}
