package dashboard_test

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/weir/weir/admin"
	"github.com/weir/weir/broker/memory"
	"github.com/weir/weir/dashboard"
	"github.com/weir/weir/internal/verify/testkit"
)

const token = "0123456789abcdef"

func TestOnlyTheTokenOpensIt(t *testing.T) {
	_, err := dashboard.New(dashboard.Config{Broker: memory.New(), Group: "g"})
	testkit.Contains(t, err.Error(), "at least 16")
	d, err := dashboard.New(dashboard.Config{Broker: memory.New(), Group: "the-group", Token: token})
	testkit.Must(t, err)
	defer d.Close()
	ask := func(request, body string, want int, headers ...string) string {
		t.Helper()
		method, path, _ := strings.Cut(request, " ")
		r, w := httptest.NewRequest(method, path, strings.NewReader(body)), httptest.NewRecorder()
		for _, header := range headers {
			name, value, _ := strings.Cut(header, ": ")
			r.Header.Set(name, value)
		}
		admin.Handler(admin.Config{Dashboard: d}).ServeHTTP(w, r)
		testkit.Equal(t, request+" "+strings.Join(headers, ", "), w.Code, want)
		testkit.Equal(t, "lets another site in", w.Header().Get("Access-Control-Allow-Origin")+w.Header().Get("Set-Cookie"), "")
		return w.Body.String()
	}

	const bearer = "Authorization: Bearer " + token
	for _, request := range []string{
		"GET /api/status", "POST /api/letters", "POST /api/letter", "POST /api/replay", "POST /api/skip", "POST /api/pause", "POST /api/drain", "POST /api/resume", "OPTIONS /api/pause",
		"POST /api/keys", "POST /api/key", "POST /api/preview", "POST /api/repair",
	} {
		ask(request, "{}", http.StatusUnauthorized)
		ask(request+"?token="+token, "{}", http.StatusUnauthorized, "Cookie: token="+token)
		ask(request, "{}", http.StatusUnauthorized, bearer+"0")
	}
	ask("POST /api/pause", "{}", http.StatusForbidden, bearer, "Sec-Fetch-Site: cross-site")
	ask("POST /api/repair", "{}", http.StatusForbidden, bearer, "Sec-Fetch-Site: cross-site")
	ask("POST /api/preview", `{"action":"dead-letter","kye":"a"}`, http.StatusBadRequest, bearer)
	ask("GET /api/pause", "", http.StatusMethodNotAllowed, bearer)
	ask("POST /api/replay", `{"kye":"a"}`, http.StatusBadRequest, bearer)
	ask("POST /api/replay", `{"key":"`+strings.Repeat("a", 1<<20)+`"}`, http.StatusBadRequest, bearer)
	ask("GET /api/status", "", http.StatusOK, bearer)
	ask("GET /healthz", "", http.StatusOK)

	page := ask("GET /", "", http.StatusUnauthorized)
	testkit.Equal(t, "the page depends on the token", page == ask("GET /?token="+token, "", http.StatusOK), true)
	for _, part := range []string{"the-group", token, "innerHTML", " src="} {
		testkit.Equal(t, "the page has "+part, strings.Contains(page, part), false)
	}
}
