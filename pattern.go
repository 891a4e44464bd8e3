package weir

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/weir/weir/broker"
)

// pattern returns the compiled TopicPattern, or nil if there is none or it is wrong.
func (c *Config) pattern() *broker.Pattern {
	if c.TopicPattern == "" {
		return nil
	}
	pattern, _ := c.Broker.Traits().NewPattern(c.TopicPattern, c.Group, c.DeadLetter) // checkPattern reports the error
	return pattern
}

// topicNames returns the topics as the engine counts them, for which a pattern is one.
func (c *Config) topicNames() []string {
	if pattern := c.pattern(); pattern != nil {
		return []string{pattern.Name()}
	}
	return c.Topics
}

// checkPattern checks TopicPattern, and the names that go with it.
func (c *Config) checkPattern(p *problems) {
	traits := c.Broker.Traits()
	if _, lists := c.Broker.(broker.TopicLister); !lists {
		p.add("TopicPattern", "needs a broker that can list its topics, which "+traits.Name+" cannot; name each topic or queue")
		return
	}
	if len(c.Topics) > 0 {
		p.add("TopicPattern", "cannot go with named topics; put their names into the pattern, as in orders|tenant-.*")
	}
	if c.Order == OrderKeyAcrossTopics {
		p.add("TopicPattern", "cannot go with the order key-across-topics, which needs a fixed list of topics")
	}
	if strings.TrimSpace(c.TopicPattern) != c.TopicPattern {
		p.add("TopicPattern", fmt.Sprintf("is %.300q, and no topic's name begins or ends with a space", c.TopicPattern))
	}
	if _, err := traits.NewPattern(c.TopicPattern, c.Group, c.DeadLetter); err != nil {
		p.add("TopicPattern", err.Error())
		return
	}

	const sample = "topic"
	dest := c.deadLetterOf(sample)
	if unfilled.MatchString(dest) && !unfilled.MatchString(c.Group) {
		p.add("DeadLetter", fmt.Sprintf("would be %q; its placeholders can be {topic} and {group}", dest))
	} else if err := traits.CheckName(dest); err != nil {
		p.add("DeadLetter", fmt.Sprintf("would be %q: %v; give another name, or change the group's", dest, err))
	} else if dest != c.deadLetterOf(sample+"2") && dest == sample {
		p.add("DeadLetter", "would be the topic that is consumed; give another name")
	}
	for _, role := range []broker.Role{broker.RoleRetry, broker.RoleParked, broker.RoleState} {
		if name := traits.Names[role]; name != "" && (broker.Scope{Topic: sample}).Fill(name) == name {
			p.add("Names", fmt.Sprintf("gives %s the name %.300q, which with a pattern needs the placeholder {topic}", role, name))
		}
	}
}

// suggestPattern adds a hint to the problem of a topic's name that looks like a pattern.
func (c *Config) suggestPattern(p *problems, topic string) {
	if _, lists := c.Broker.(broker.TopicLister); lists && strings.Contains(topic, "*") {
		p.add("TopicPattern", fmt.Sprintf("takes all topics that match a regular expression, such as %#q", cmp.Or(broker.FromGlob(topic), topic)))
	}
}
