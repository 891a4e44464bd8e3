package config

import (
	"strings"

	"github.com/weir/weir/broker/kafka"
)

var assignors = []kafka.Assignor{kafka.AssignorCooperativeSticky, kafka.AssignorRange, kafka.AssignorRoundRobin, kafka.AssignorSticky}

// parseAssignor reads an assignor's name, or that of its Java class, such as org.apache.kafka.clients.consumer.RangeAssignor.
// It refuses a list, which Java's setting allows.
func parseAssignor(text string) (kafka.Assignor, error) {
	className := text[strings.LastIndex(text, ".")+1:]
	name := strings.TrimSuffix(strings.ToLower(className), "assignor")
	lettersOnly := strings.NewReplacer("-", "", "_", "", " ", "").Replace
	for _, assignor := range assignors {
		if lettersOnly(string(assignor)) == lettersOnly(name) && !strings.Contains(text, ",") {
			return assignor, nil
		}
	}
	return OneOf(assignors...)(text)
}

// parseKafkaBytes reads a size with a unit, or a bare number of bytes, as Kafka's own settings have it.
func parseKafkaBytes(text string) (int, error) {
	if n, err := ParseCount(text); err == nil {
		return n, nil
	}
	return ParseBytes(text)
}
