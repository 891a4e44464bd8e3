package main

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/weir/weir/internal/verify/embedded"
	"github.com/weir/weir/internal/verify/testkit"
)

func TestWrongUsageOnCall(t *testing.T) {
	const group = " --broker kafka://localhost:1 --group g "
	for args, want := range map[string]string{
		"status": "--broker is missing",
		"status" + group + "--management http://h":        "are for RabbitMQ",
		"doctor --broker amqp://h --management u:hunter2": "must look like http://",
		"seek" + group:                                           "--to is missing",
		"seek" + group + "--to 03/01/2026":                       "the day or the month first",
		"seek" + group + "--to 2999-01-01":                       "in the future",
		"seek" + group + "--to=-5":                               "not a time",
		"keys":                                                   "give list",
		"keys show" + group:                                      "give one key",
		"keys show" + group + "base64:!":                         "is not base64",
		"dlq purge" + group + "--key base64:!":                   "is not base64",
		"skip" + group + "--id base64:!":                         "is not base64",
		"keys retry" + group + "a b":                             "give one key",
		"keys retry" + group + "k --body /no/such":               "takes a file",
		"keys retry" + group + "k --body -":                      "body is empty",
		"keys retry" + group + "--error x --body oncall_test.go": "is for one message",
		"keys dead-letter" + group + "--all":                     "give a key",
		"keys dead-letter" + group + "--error=":                  "leave the flag out",
		"dlq replay" + group + "--body oncall_test.go":           "exactly one dead letter",
		"dlq replay" + group + "--key k --body oncall_test.go":   "needs the id",
		"run" + group + "--topic tenant-* -- true":               "--topic-pattern takes all topics that match a regular expression, such as `tenant-.*`",
		"dlq":                                        "give list",
		"dlq lsit":                                   "give list",
		"dlq replay" + group + "--reason broken":     "is not one of",
		"dlq replay" + group + "--all":               "--help lists them",
		"dlq show" + group:                           "give one dead letter's id",
		"dlq purge" + group + "cart-81":              "goes after --key",
		"dlq purge" + group + "--error=":             "leave the flag out",
		"dlq list" + group + "--since 1h --until 2h": "before --since",
		"run" + group + "--topic t --otlp localhost:4318 -- true":           "must look like http://",
		"run" + group + "--topic t --admin 0 --admin-token hunter2 -- true": "at least 16 characters",
	} {
		code, out := call(ended(), "", args)
		testkit.Equal(t, args, code, exitUsage)
		testkit.Contains(t, out, want)
		testkit.Equal(t, "it repeats a secret", strings.Contains(out, "hunter2"), false)
	}
}

func TestMembersFileServesTheOnCallCommands(t *testing.T) {
	server, err := embedded.Start()
	testkit.Must(t, err)
	defer server.Close()
	var spans, parents testkit.Buffer
	service := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/v1/traces" {
			_, _ = io.Copy(&spans, r.Body)
			return
		}
		_, _ = io.WriteString(&parents, r.Header.Get("Traceparent"))
		w.WriteHeader(http.StatusUnprocessableEntity)
	}))
	defer service.Close()
	// Its key is a field, and no filter of dead letters.
	file := " -c " + writeFile(t, "broker: "+server.URL+"\ntopic: t\ngroup: g\nkey: json:id\ndead-letter: letters\nhttp: "+service.URL+"\notlp: "+service.URL)
	const trace, producer = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"
	code, _ := call(t.Context(), `{"id":"a"}`, "publish --create --tag traceparent=00-"+trace+"-"+producer+"-01"+file)
	out, stop := background(t, nil, strings.Fields("run"+file)...)
	testkit.Wait(t, "the dead letter", func() bool { return out.Has("dead letter stored") })
	testkit.Equal(t, "exit codes", code+stop(), 0)
	testkit.Contains(t, spans.String(), "process t", "messaging.kafka.offset", "HTTP 422")
	testkit.Equal(t, "the handler goes on from the attempt's span", parents.Has(trace) && !parents.Has(producer), true)

	for _, step := range [][2]string{{"status", "NO MEMBERS"}, {"dlq list", "1 dead letter in letters"}, {"dlq replay --yes", "replayed 1"}, {"dlq list", "0 dead letters"}} {
		code, text := call(t.Context(), "", step[0]+file)
		testkit.Equal(t, step[0], code, 0)
		testkit.Contains(t, text, step[1])
	}
}
