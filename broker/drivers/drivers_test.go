package drivers_test

import (
	"fmt"
	"os/exec"
	"strings"
	"testing"

	"github.com/weir/weir"
	"github.com/weir/weir/broker/drivers"
	"github.com/weir/weir/internal/verify/testkit"
)

func TestEachSchemeHasItsDriver(t *testing.T) {
	for _, url := range []string{"kafka://h", "AMQPS://h", " rocketmq://k:s@h,i?tags=a||b", "pulsar://h/t/n/?key_shared=4", "pulsar+ssl://token:x@h", "activemq://h", "activemqs://u:p@h"} {
		b, err := drivers.Open(url)
		testkit.Must(t, err)
		testkit.Equal(t, url, b.Traits().Name, drivers.Kind(url))
		testkit.Must(t, b.Close())
	}
}

func TestABadURLIsNamed(t *testing.T) {
	for url, want := range map[string]string{
		"nats://h":                           "must start with",
		"rocketmq://":                        "lacks a host",
		"rocketmq://hunter2@h":               "both an access key and its secret",
		"rocketmq://h?tags=":                 "whole tags",
		"rocketmq://h?tags=a|b":              "whole tags",
		"rocketmq://h?tag=a":                 `did you mean "tags"`,
		"pulsar://h/orders":                  "TENANT/NAMESPACE",
		"pulsar://user:hunter2@h":            "token:JWT@",
		"pulsar://h?key_shared=true":         "from 1 to 64",
		"pulsar+ssl://h?admin=http://h:8080": "must be https://",
		"pulsar://h?cacertfile=ca.pem":       "need pulsar+ssl://",
		"activemq://u:hunter2@h?sasl=gssapi": "use plain",
		"activemq://h/orders":                "takes no path",
	} {
		b, err := drivers.Open(url)
		testkit.Contains(t, fmt.Sprint(err), want)
		testkit.Equal(t, "a broker, or the password", b != nil || strings.Contains(fmt.Sprint(err), "hunter2"), false)
	}
}

func TestAPulsarTopicHasOneSpelling(t *testing.T) {
	b, err := drivers.Open("pulsar://h/shop/eu")
	testkit.Must(t, err)
	cfg := weir.Config{Broker: b, Group: "g", Handler: testkit.Succeed, Topics: []string{"persistent://shop/eu/orders", "shop/us/orders"}}
	resolved, err := cfg.Resolve()
	testkit.Must(t, err)
	testkit.Equal(t, "topics", fmt.Sprint(resolved.Topics), "[orders persistent://shop/us/orders]")
	cfg.Topics = append(cfg.Topics, "orders")
	_, err = cfg.Resolve()
	testkit.Contains(t, fmt.Sprint(err), `"orders" twice`)
}

func TestADriverLinksOnlyItsOwnClient(t *testing.T) {
	clients := map[string]string{"kafka": "franz-go", "rabbitmq": "amqp091", "pulsar": "pulsar-client-go", "activemq": "Azure/go-amqp", "rocketmq": "/remoting"}
	for driver := range clients {
		linked, err := exec.Command("go", "list", "-deps", "../..", "../"+driver).Output()
		testkit.Must(t, err)
		for other, client := range clients {
			testkit.Equal(t, driver+" links "+client, strings.Contains(string(linked), client), other == driver)
		}
		for _, library := range []string{"cel-go", "aws-sdk"} {
			testkit.Equal(t, driver+" links "+library, strings.Contains(string(linked), library), false)
		}
	}
}

func TestOnlyKafkaKeepsOrderAcrossTopics(t *testing.T) {
	for url, refusal := range map[string]string{
		"kafka://127.0.0.1": "<nil>", "amqp://127.0.0.1/": "on rabbitmq", "rocketmq://127.0.0.1": "on rocketmq",
		"pulsar://127.0.0.1": "on pulsar", "activemq://127.0.0.1": "on activemq",
	} {
		b, err := drivers.Open(url)
		testkit.Must(t, err)
		_, err = weir.New(weir.Config{Broker: b, Topics: []string{"a", "b"}, Group: "g", Order: weir.OrderKeyAcrossTopics, Handler: testkit.Succeed})
		testkit.Contains(t, fmt.Sprint(err), refusal)
		testkit.Must(t, b.Close())
	}
}
