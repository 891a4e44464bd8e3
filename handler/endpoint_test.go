package handler_test

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/handler"
	"github.com/weir/weir/internal/verify/testkit"
)

func writePEM(t *testing.T, path, kind string, der []byte) {
	testkit.Must(t, os.WriteFile(path, pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}), 0o600))
}

// selfSigned writes a client's certificate and key.
func selfSigned(t *testing.T, certFile, keyFile string) *x509.Certificate {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	testkit.Must(t, err)
	template := &x509.Certificate{NotAfter: time.Now().Add(time.Hour), IsCA: true, BasicConstraintsValid: true}
	template.Subject.CommonName = testkit.Name()
	der, certErr := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	keyDER, keyErr := x509.MarshalPKCS8PrivateKey(key)
	cert, err := x509.ParseCertificate(der)
	testkit.Must(t, certErr, keyErr, err)
	writePEM(t, certFile, "CERTIFICATE", der)
	writePEM(t, keyFile, "PRIVATE KEY", keyDER)
	return cert
}

func TestMutualTLSWaitsForFilesThatFit(t *testing.T) {
	for _, http2 := range []bool{false, true} {
		dir := t.TempDir()
		cfg := handler.HTTPConfig{CAFile: filepath.Join(dir, "ca"), CertFile: filepath.Join(dir, "cert"), KeyFile: filepath.Join(dir, "key")}
		clients := x509.NewCertPool()
		clients.AddCert(selfSigned(t, cfg.CertFile+".new", cfg.KeyFile+".new"))
		writePEM(t, cfg.CAFile, "CERTIFICATE", selfSigned(t, cfg.CertFile, cfg.KeyFile).Raw)
		server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.ProtoAtLeast(2, 0) != http2 {
				w.WriteHeader(http.StatusHTTPVersionNotSupported)
			}
		}))
		server.TLS, server.EnableHTTP2 = &tls.Config{ClientAuth: tls.RequireAndVerifyClientCert, ClientCAs: clients}, http2
		server.Config.ErrorLog = log.New(io.Discard, "", 0)
		server.StartTLS()
		defer server.Close()
		cfg.URL = server.URL
		h, err := handler.NewHTTP(cfg)
		testkit.Must(t, err)
		defer h.Close()
		costsNothing := func(cause string) {
			t.Helper()
			for range 20 {
				err := h.Handle(t.Context(), &weir.Message{Value: make([]byte, 100_000)})
				testkit.Equal(t, fmt.Sprint("the outcome of ", err), weir.OutcomeOf(err), weir.OutcomePostponed)
				testkit.Contains(t, err.Error(), cause)
			}
		}

		costsNothing("unknown authority")
		writePEM(t, cfg.CAFile, "CERTIFICATE", server.Certificate().Raw)
		costsNothing("away")
		testkit.Must(t, os.Rename(cfg.CertFile+".new", cfg.CertFile))
		costsNothing("certificate and key")
		testkit.Must(t, os.Rename(cfg.KeyFile+".new", cfg.KeyFile))
		health, err := handler.NewHealthWith(cfg)
		testkit.Must(t, err, h.Handle(t.Context(), &weir.Message{}), h.Check(t.Context()), health(t.Context()))
	}
}

func TestUnixSocket(t *testing.T) {
	dir, err := os.MkdirTemp("", "weir") // a test's own can be too long for a socket
	testkit.Must(t, err)
	defer func() { testkit.Must(t, os.RemoveAll(dir)) }()
	for spelling, want := range map[string]string{"unix:%s:/orders?a=b": "/orders?a=b", "UNIX://%s": "/"} {
		socket := filepath.Join(dir, "s")
		h, err := handler.NewHTTP(handler.HTTPConfig{URL: fmt.Sprintf(spelling, socket)})
		testkit.Must(t, err)
		testkit.Equal(t, "with no socket", weir.OutcomeOf(h.Handle(t.Context(), &weir.Message{})), weir.OutcomePostponed)
		listener, err := net.Listen("unix", socket)
		testkit.Must(t, err)
		server := &http.Server{Handler: http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { testkit.Equal(t, "the path", r.RequestURI, want) })}
		go func() { _ = server.Serve(listener) }()
		testkit.Must(t, h.Handle(t.Context(), &weir.Message{}), h.Check(t.Context()), server.Close())
	}
}
