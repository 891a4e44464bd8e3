// Package drivererr gives one shape to the errors that leave a driver.
package drivererr

import "fmt"

// A Prefix puts a driver's name before its errors. Its methods return nil for nil.
type Prefix struct {
	Driver string

	// Explain, if set, returns a clearer error to use in place of the one that it is given, or nil to keep that.
	Explain func(error) error
}

// Add returns err with the driver's name.
func (p Prefix) Add(err error) error {
	if err == nil {
		return nil
	}
	if p.Explain != nil {
		if clearer := p.Explain(err); clearer != nil {
			err = clearer
		}
	}
	return fmt.Errorf("%s: %w", p.Driver, err)
}

// OfTopic is Add for an error about one topic.
func (p Prefix) OfTopic(name string, err error) error { return p.of("topic", name, err) }

// OfQueue is Add for an error about one queue.
func (p Prefix) OfQueue(name string, err error) error { return p.of("queue", name, err) }

func (p Prefix) of(kind, name string, err error) error {
	if err == nil {
		return nil
	}
	return p.Add(fmt.Errorf("%s %q: %w", kind, name, err))
}
