package handler_test

import (
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/weir/weir"
	"github.com/weir/weir/handler"
	"github.com/weir/weir/internal/base/errtext"
	"github.com/weir/weir/internal/verify/testkit"
)

// These are longer than an error may be. Python names the exception last, and Java first.
var (
	pythonTrace = "Traceback (most recent call last):\n" + strings.Repeat("  File \"/app/bill.py\", line 8, in charge\n    charge(order)\n", 200) + "KeyError: 'sk-123456'\n"
	javaTrace   = "Exception in thread \"main\" shop.OutOfStock: no lamp\n" + strings.Repeat("\tat shop.Bill.run(Bill.java:5)\n", 200)
)

func expectNamed(t *testing.T, err error, want string) {
	t.Helper()
	testkit.Equal(t, "the line that names the error", errtext.Line(err.Error()), want)
	testkit.Equal(t, "the error is short", len(err.Error()) < 1200, true)
}

func TestALongTraceInAReplyIsNamedByItsException(t *testing.T) {
	service := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(http.StatusInternalServerError)
		_, _ = io.WriteString(w, pythonTrace)
	}))
	defer service.Close()
	h, err := handler.NewHTTP(handler.HTTPConfig{URL: service.URL + "?sig=sk-123456"})
	testkit.Must(t, err)
	expectNamed(t, h.Handle(t.Context(), &weir.Message{}), "HTTP 500: KeyError: '***'")
}

func TestALongTraceOfACommandIsNamedByItsException(t *testing.T) {
	h, err := handler.NewCommand(handler.CommandConfig{Args: []string{"sh", "-c", "cat >&2; exit 1"}})
	testkit.Must(t, err)
	for trace, want := range map[string]string{pythonTrace: "KeyError: 'sk-123456'", javaTrace: "shop.OutOfStock: no lamp"} {
		expectNamed(t, h.Handle(t.Context(), &weir.Message{Value: []byte(trace)}), "exit status 1: "+want)
	}
}

func TestALongTraceOfAWorkerIsNamedByItsException(t *testing.T) {
	t.Parallel()
	reply, _ := json.Marshal(pythonTrace)
	failed := startPool(t, "", handler.WorkersConfig{}).do(order{Reply: `{"seq":SEQ,"outcome":"failed","error":` + string(reply) + `}`})
	expectNamed(t, failed, "the worker answered failed: KeyError: 'sk-123456'")

	dies := []string{"sh", "-c", `read -r event; printf %s "$0" >&2; exit 1`, javaTrace}
	crashed := startPool(t, "", handler.WorkersConfig{Args: dies}).do(order{})
	testkit.Equal(t, crashed.Error(), strings.HasSuffix(errtext.Line(crashed.Error()), "exit status 1: shop.OutOfStock: no lamp"), true)
}
