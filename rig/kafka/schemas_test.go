package kafka_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/sr"
	"github.com/twmb/franz-go/pkg/sr/srfake"

	"github.com/weir/weir/internal/verify/testkit"
	"github.com/weir/weir/rig/harness"
)

// python runs in testdata, with the packages that "make test-kafka" puts on PYTHONPATH.
func python(t *testing.T, args ...string) *harness.Process {
	cmd := exec.Command("python3", args...)
	cmd.Dir = "testdata"
	cmd.Env = append(os.Environ(), "PYTHONDONTWRITEBYTECODE=1", "PYTHONUTF8=1")
	return harness.Start(t, cmd)
}

// startRegistry returns the URL of franz-go's fake registry, with its login. The fake answers a registration with only
// the id, so this adds the GUID, which Confluent's registry sends and a serializer writes into the header.
func startRegistry(t *testing.T) string {
	fake := srfake.NewRegistry(srfake.WithAuth("Basic YW5uOnMzY3JldA==")) // ann:s3cret
	mux := http.NewServeMux()
	mux.Handle("/", fake.Handler())
	mux.HandleFunc("POST /subjects/{subject}/versions", func(w http.ResponseWriter, r *http.Request) {
		var schema sr.Schema
		decodeErr := json.NewDecoder(r.Body).Decode(&schema)
		_, version, err := fake.RegisterSchema(r.PathValue("subject"), schema)
		registered, _ := fake.GetSchema(r.PathValue("subject"), version)
		if err := errors.Join(decodeErr, err, json.NewEncoder(w).Encode(registered)); err != nil {
			t.Errorf("a registration has failed: %v", err)
		}
	})
	server := httptest.NewServer(mux)
	t.Cleanup(server.Close)
	return strings.Replace(server.URL, "://", "://ann:s3cret@", 1)
}

func TestConfluentsSerializersReachFastAPIAsJSON(t *testing.T) {
	t.Parallel()
	registryURL := startRegistry(t)
	service := python(t, "-m", "uvicorn", "orders:app", "--port", "0", "--no-access-log")

	tp := newTopic(t, 1)
	sources := []string{"avro-prefix", "protobuf-prefix", "json-prefix", "avro-header", "protobuf-header", "json-header"}
	var topics []string
	for _, source := range sources {
		topics = append(topics, tp.name+"-"+source)
		tp.create(tp.name+"-"+source, 1)
	}
	weir := harness.Weir(t, "run", "--topic", strings.Join(topics, ","), "--group", tp.name, "--schema-registry", registryURL,
		"--http", service.Await(t, `running on (http://\S+)`)+"/orders")

	// The second version of each schema is registered only once weir has handled the messages of the first.
	for version := 1; version <= 2; version++ {
		producer := python(t, "produce.py", hosts(), registryURL, tp.name, fmt.Sprint(version))
		if producer.Wait(t) != 0 {
			t.Fatal("the producer has failed")
		}
		testkit.Wait(t, "the orders", func() bool { return service.Log.Count("got ") >= 2*version*len(sources) })
	}
	weir.Stop(t)

	const order = "cart-81 9007199254740993 12345678901234567.50 2026-03-01 14:00:00.123456+00:00 ff00fe PAID {'größe': 'XL'} Tromsø NO"
	for _, source := range sources {
		var want []string
		for step, coupon := range []string{"None", "None", "FREE", "FREE"} {
			want = append(want, fmt.Sprintln("got", source, step, order, coupon))
		}
		got := regexp.MustCompile("got "+source+" .*\n").FindAllString(service.Log.String(), -1)
		testkit.Equal(t, source, strings.Join(got, ""), strings.Join(want, ""))
	}
	testkit.Equal(t, "the password is in the log", weir.Log.Has("s3cret"), false)
}
