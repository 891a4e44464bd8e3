package schema

import (
	"os/exec"
	"strings"
	"testing"

	"github.com/weir/weir/internal/verify/testkit"
)

func TestOnlyAProgramThatDecodesLinksTheFormats(t *testing.T) {
	linkedBy := func(packages ...string) string {
		linked, err := exec.Command("go", append([]string{"list", "-deps"}, packages...)...).Output()
		testkit.Must(t, err)
		return string(linked)
	}
	testkit.Contains(t, linkedBy("."), "weir/schema", "protocompile")
	consumer := linkedBy("..", "../broker/kafka")
	for _, library := range []string{"weir/schema", "avro", "protocompile", "cel-go", "aws-sdk", "cloud.google.com", "azure-sdk"} {
		testkit.Equal(t, "a Kafka consumer links "+library, strings.Contains(consumer, library), false)
	}
}
