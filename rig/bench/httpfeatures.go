package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"strconv"

	"github.com/dustin/go-humanize"
	"github.com/tidwall/gjson"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weir/weir"
)

// This file times single features through "weir run --http", each beside a bare loop that posts what franz-go reads.

func httpFeatureWorkloads(prepare func(*trial) error) (workloads []workload) {
	add := func(name string, common trial) {
		common.Concurrency = weir.DefaultConcurrency
		floor, ours := common, common
		floor.Name = "franz-go and net/http"
		floor.Contender = useFranzPosting
		floor.Unordered = true
		ours.Name = "weir run"
		ours.Contender = useCommand
		ours.Ranked = true
		workloads = append(workloads, workload{name + ", over HTTP", []trial{floor, ours}, prepare})
	}
	const requests = 50_000
	add("A key from 256 B of JSON", trial{Feature: withJSONKey, data: data{Messages: requests, KeyInBody: true}})
	add("A key from 100 kB of JSON", trial{Feature: withJSONKey, data: hugeBodies})
	add("5 headers", trial{data: data{Messages: requests, HeaderCount: 5}})
	add("50 headers", trial{data: data{Messages: requests, HeaderCount: 50}})
	add("Tracing", trial{Feature: withTracing, data: data{Messages: requests, HeaderCount: 5}})
	add("Parking and releasing 150,000 messages", trial{Feature: withParking, data: data{Messages: 165_000, HotKey: true}})
	for _, size := range []int{valueSize, 10 * valueSize} {
		with := ", with " + humanize.Comma(int64(size)) + " B"
		add("Dedupe in Redis"+with, trial{Feature: withDedupe, data: data{Messages: requests, Size: size}})
		add("A canary"+with, trial{Feature: withCanary, data: data{Messages: requests, Size: size}})
		add("A filter that keeps half"+with, trial{Filter: true, data: data{Messages: 2 * requests, Size: size, JSON: true}})
		add("Decoding Avro"+with, trial{data: data{Messages: requests, Size: size, JSON: true, Format: inAvro}})
	}
	return workloads
}

// runCommandWithFeature is runCommand with the flags and variables for the trial's feature.
func runCommandWithFeature(ctx context.Context, t trial) (result, error) {
	switch {
	case t.Feature == withJSONKey:
		t.Args = []string{"--key", "json:key"}
	case t.Feature == withTracing:
		collector := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { _, _ = io.Copy(io.Discard, r.Body) }))
		defer collector.Close()
		t.Env = []string{"OTEL_EXPORTER_OTLP_ENDPOINT=" + collector.URL}
	case t.Feature == withDedupe:
		t.Args = []string{"--dedupe", os.Getenv("RIG_STORE"), "--dedupe-retention", "1m"}
	case t.Feature == withCanary:
		t.Args = []string{"--canary-http", t.Service, "--canary-percent", strconv.Itoa(canaryPercent)}
	case t.Feature == withParking:
		t.Args = []string{"--attempts", strconv.Itoa(million), "--backoff", hotKeyBackoff.String(), "--max-backoff", hotKeyBackoff.String()}
	case t.Filter:
		t.Args = []string{"--filter", filterText}
	case t.Format != "":
		registry := t.Format.registry()
		defer registry.Close()
		t.Args = []string{"--schema-registry", registry.URL()}
	}
	return runCommand(ctx, t)
}

// runFranzPosting posts each record with its headers, in no order. It has no tracing, dedupe or canary.
func runFranzPosting(ctx context.Context, m *meter) error {
	screen, err := m.screening()
	if err != nil {
		return err
	}
	client := &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: m.Concurrency}}
	post := func(r *kgo.Record) {
		if err := m.post(client, r); err != nil {
			log.Fatalf("cannot post a record: %v", err)
		}
		m.handle(r.Value)
	}
	records := make(chan *kgo.Record, m.Concurrency)
	defer close(records)
	for range m.Concurrency {
		go func() {
			for r := range records {
				post(r)
			}
		}()
	}
	postInParallel := func(r *kgo.Record) {
		if screen(r) {
			records <- r
		}
	}
	if m.Feature == withParking {
		return runFranzParking(ctx, m.trial, postInParallel, post)
	}
	return pollWithFranz(ctx, m, postInParallel)
}

// screening returns a function that decodes a record if the trial has a format, and reports whether the trial's filter keeps it.
func (t *trial) screening() (func(*kgo.Record) bool, error) {
	if t.Format == "" {
		return t.recordFilter()
	}
	decode, err := t.Format.recordDecoder()
	return func(r *kgo.Record) bool {
		r.Value = bytes.Clone(decode(r))
		return true
	}, err
}

func (t *trial) post(client *http.Client, r *kgo.Record) error {
	req, err := http.NewRequest(http.MethodPost, t.Service, bytes.NewReader(r.Value))
	if err != nil {
		return err
	}
	if t.Feature == withJSONKey {
		req.Header.Set("Key", gjson.GetBytes(r.Value, "key").Str)
	}
	for _, h := range r.Headers {
		req.Header.Add(h.Key, string(h.Value))
	}
	resp, err := client.Do(req)
	if err != nil {
		return err
	}
	if resp.StatusCode != http.StatusOK {
		err = fmt.Errorf("the service has answered %s", resp.Status)
	}
	return errors.Join(err, resp.Body.Close())
}
