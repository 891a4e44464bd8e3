package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/weir/weir"
	"github.com/weir/weir/handler"
	"github.com/weir/weir/internal/base/brokerurl"
)

// setHandlers returns the check that the stable handler is there.
func (r *runFlags) setHandlers(cmd *cobra.Command) (check func(context.Context) error, err error) {
	switch {
	case (r.httpURL == "") == (len(r.command) == 0):
		return nil, errors.New("give one handler: --http URL, or a command after --")
	case r.httpURL == "" && (r.cfg.BatchSize > 0 || len(r.headers) > 0 && r.canaryURL == ""):
		return nil, errors.New("--batch and --header need --http")
	case r.httpURL == "" && r.canaryURL == "" && len(r.onStatus) > 0, r.httpURL != "" && len(r.onExit) > 0:
		return nil, errors.New("--on-status is for --http, and --on-exit for a command")
	case r.caFile+r.certFile+r.keyFile != "" && !slices.ContainsFunc([]string{r.httpURL, r.canaryURL, r.healthURL}, isHTTPS):
		return nil, errors.New("--http-cacert, --http-cert and --http-key need a handler whose URL starts with https://")
	}
	if r.canaryURL != "" {
		if _, err := r.newHTTP(r.canaryURL, &r.canary.Handler, &r.canary.BatchHandler); err != nil {
			return nil, fmt.Errorf("--canary-http: %w", err)
		}
		r.cfg.Canary = &r.canary
	}
	if r.httpURL != "" {
		h, err := r.newHTTP(r.httpURL, &r.cfg.Handler, &r.cfg.BatchHandler)
		r.cfg.Load = h.Load
		return h.Check, err
	}

	rules, err := parseRules("--on-exit", r.onExit)
	if err != nil {
		return nil, err
	}
	// Output passes through weir, so that a closed pipe ends weir, as it would
	// any filter, rather than failing every message.
	h, err := handler.NewCommand(handler.CommandConfig{
		Args: r.command, Stdout: struct{ io.Writer }{cmd.OutOrStdout()}, Stderr: cmd.ErrOrStderr(),
		ContentType: r.contentType, Outcomes: rules, Logger: r.cfg.Logger,
	})
	r.cfg.Handler, r.cfg.Load = h.Handle, func() float64 { return -1 } // weir's own CPU says nothing of a command's
	return h.Check, err
}

// newHTTP sets the one of the two handlers that --batch asks for.
func (r *runFlags) newHTTP(url string, one *weir.Handler, batch *weir.BatchHandler) (*handler.HTTP, error) {
	cfg := r.reach(url)
	var headerErr, rulesErr error
	cfg.Header, headerErr = r.httpHeader()
	cfg.Outcomes, rulesErr = parseRules("--on-status", r.onStatus)
	if err := errors.Join(headerErr, rulesErr); err != nil {
		return nil, err
	}
	h, err := handler.NewHTTP(cfg)
	if r.cfg.BatchSize > 0 {
		*batch = h.HandleBatch
	} else {
		*one = h.Handle
	}
	return h, err
}

func isHTTPS(url string) bool { return brokerurl.Scheme(url) == "https" }

// reach gives the TLS files to each of the handler's URLs that can use them.
func (r *runFlags) reach(url string) handler.HTTPConfig {
	cfg := handler.HTTPConfig{URL: url, ContentType: r.contentType, Logger: r.cfg.Logger}
	if isHTTPS(url) {
		cfg.CAFile, cfg.CertFile, cfg.KeyFile = r.caFile, r.certFile, r.keyFile
	}
	return cfg
}

// httpHeader never quotes its input, which is a secret.
func (r *runFlags) httpHeader() (http.Header, error) {
	header := http.Header{}
	for _, line := range r.headers {
		name, value, ok := strings.Cut(line, ":")
		if !ok {
			return nil, errors.New("--header takes 'NAME: VALUE', with a colon")
		}
		header.Add(strings.TrimSpace(name), strings.TrimSpace(value))
	}
	return header, nil
}

func parseRules(flag string, texts []string) (rules []handler.Rule, err error) {
	for _, text := range texts {
		rule, err := handler.ParseRule(text)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", flag, err)
		}
		rules = append(rules, rule)
	}
	return rules, nil
}
