package setup

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/weir/weir/broker/ops"
)

// This file turns Kafka's ACLs into policies for Amazon MSK's IAM access control, which ignores ACLs. The actions follow
// https://docs.aws.amazon.com/msk/latest/developerguide/kafka-actions.html.

// PlaceholderCluster stands for a cluster's ARN until the user gives that.
const PlaceholderCluster = "arn:aws:kafka:REGION:ACCOUNT:cluster/NAME/UUID"

var clusterARN = regexp.MustCompile(`^arn:[a-z-]+:kafka:[a-z0-9-]+:\d{12}:cluster/[\w-]+/[\w-]+$`)

// ParseClusterARN checks the ARN of an MSK cluster.
func ParseClusterARN(text string) (string, error) {
	if !clusterARN.MatchString(text) {
		return "", fmt.Errorf("%.200q does not look like %s", text, PlaceholderCluster)
	}
	return text, nil
}

// A Policy is an IAM policy document.
type Policy struct {
	Version   string
	Statement []Statement
}

// A Statement allows some actions on some resources.
type Statement struct {
	Effect   string
	Action   []string
	Resource []string
}

// An acl is a permission on a kind of resource, in Kafka's words.
type acl struct{ kind, permission string }

// iamActions has the actions that stand for each ACL. IAM implies no Describe, so that is listed too.
var iamActions = map[acl][]string{
	{"topic", "Read"}:             {"DescribeTopic", "ReadData"},
	{"topic", "Write"}:            {"DescribeTopic", "WriteData"},
	{"topic", "Delete"}:           {"DescribeTopic", "DeleteTopic"},
	{"topic", "Alter"}:            {"DescribeTopic", "AlterTopic"},
	{"group", "Read"}:             {"DescribeGroup", "AlterGroup"},
	{"transactional-id", "Write"}: {"DescribeTransactionalId", "AlterTransactionalId"},
}

// literalName keeps IAM from reading a wildcard or a variable in a name, as a group's may have.
var literalName = strings.NewReplacer("*", "${*}", "?", "${?}", "$", "${$}")

// policyOf returns the policy that gives the permissions on a cluster's resources, with a statement for each set of actions.
func policyOf(cluster string, resources []ops.Resource, permissions func(*ops.Resource) []string) *Policy {
	p := &Policy{Version: "2012-10-17"}
	p.allow([]string{"Connect", "WriteDataIdempotently"}, cluster)
	for _, r := range resources {
		kind, name := iamResourceOf(&r)
		var actions []string
		for _, permission := range permissions(&r) {
			actions = append(actions, iamActions[acl{kind, permission}]...)
		}
		if len(actions) > 0 {
			p.allow(actions, strings.Replace(cluster, ":cluster/", ":"+kind+"/", 1)+"/"+name)
		}
	}
	return p
}

// iamResourceOf returns a resource's kind and name as an ARN has them. Only the topics of a pattern get a wildcard.
func iamResourceOf(r *ops.Resource) (kind, name string) {
	switch {
	case r.Kind == "topic-prefix":
		return "topic", literalName.Replace(r.Name) + "*"
	case r.Kind == "topic" && r.Name == "*":
		return r.Kind, r.Name
	}
	return r.Kind, literalName.Replace(r.Name)
}

// allow adds a resource to the statement that has exactly these actions.
func (p *Policy) allow(names []string, resource string) {
	var actions []string
	for _, name := range slices.Compact(slices.Sorted(slices.Values(names))) {
		actions = append(actions, "kafka-cluster:"+name)
	}
	i := slices.IndexFunc(p.Statement, func(s Statement) bool { return slices.Equal(s.Action, actions) })
	if i < 0 {
		p.Statement = append(p.Statement, Statement{Effect: "Allow", Action: actions, Resource: []string{resource}})
	} else if s := &p.Statement[i]; !slices.Contains(s.Resource, resource) {
		s.Resource = append(s.Resource, resource)
	}
}
