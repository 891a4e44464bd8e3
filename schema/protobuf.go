package schema

import (
	"encoding/base64"
	"errors"
	"fmt"
	"slices"
	"strings"
	"text/scanner"

	protooptions "github.com/bufbuild/protocompile/options"
	"github.com/bufbuild/protocompile/parser"
	"github.com/bufbuild/protocompile/reporter"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/descriptorpb"
)

// rootFile is the name of the schema's own file, for which the registry has none.
const rootFile = "(schema)"

// A protoFile is a compiled Protobuf schema.
type protoFile struct{ protoreflect.FileDescriptor }

// A protoMessage is the codec of one message type.
type protoMessage struct{ protoreflect.MessageDescriptor }

// codec reads a count, and that many indexes: of a message in the file, of one within that, and so on. A count of zero
// stands for the first message.
func (f protoFile) codec(b []byte) (codec, []byte, error) {
	r := avroReader{b} // The numbers are written as Avro's are.
	count, err := r.long()
	if err != nil || count < 0 {
		return nil, nil, errors.New("it has no message indexes")
	}
	var message protoreflect.MessageDescriptor
	messages := f.Messages()
	for range max(count, 1) {
		var i int64
		if count > 0 {
			i, err = r.long()
		}
		if err != nil || i < 0 || i >= int64(messages.Len()) || messages.Get(int(i)).IsMapEntry() {
			return nil, nil, errors.New("its message indexes name no message of the schema")
		}
		message = messages.Get(int(i))
		messages = message.Messages()
	}
	return protoMessage{message}, r.in, nil
}

// compileProtobuf returns the file of the last source.
func compileProtobuf(sources []source) (f format, err error) {
	// A schema comes from outside, and the parser's own compiler guards against its panics in the same way.
	defer func() {
		if cause := recover(); cause != nil {
			f, err = nil, fmt.Errorf("the parser failed: %v", cause)
		}
	}()
	sources[len(sources)-1].name = rootFile
	var files protoFiles
	var file protoreflect.FileDescriptor
	for _, s := range sources {
		file, err = files.add(s)
		if err != nil {
			return nil, err
		}
	}
	return protoFile{file}, nil
}

// protoFiles are the files that are linked so far.
type protoFiles struct{ protoregistry.Files }

// add compiles a file whose references have been added.
//
// Only its messages and enums matter. So it may import a file that the registry lacks, as long as it takes nothing from
// that but options, as is usual with confluent/meta.proto.
func (files *protoFiles) add(s source) (protoreflect.FileDescriptor, error) {
	if known, err := files.FindFileByPath(s.name); err == nil {
		return known, nil
	}
	desc, err := parseProto(s)
	if err != nil {
		return nil, err
	}
	desc.Name = &s.name
	desc.Service = nil
	desc.Extension = nil
	dropExtensions(desc.MessageType)
	if err := files.resolveImports(desc); err != nil {
		return nil, err
	}
	file, err := protodesc.NewFile(desc, files)
	if err == nil && file.Syntax() == protoreflect.Editions {
		// A feature that depends on a field's type is applied only if the type is known, which it now is.
		file, err = protodesc.NewFile(protodesc.ToFileDescriptorProto(file), files)
	}
	if err != nil {
		return nil, err
	}
	if s.name == rootFile {
		return file, nil
	}
	return file, files.RegisterFile(file)
}

// resolveImports adds the well-known files that desc imports, and takes out the imports that are still missing.
func (files *protoFiles) resolveImports(desc *descriptorpb.FileDescriptorProto) error {
	imports, public := desc.Dependency, desc.PublicDependency
	desc.Dependency, desc.PublicDependency, desc.WeakDependency = nil, nil, nil
	for i, name := range imports {
		if err := files.addWellKnown(name); err != nil {
			return err
		}
		if _, err := files.FindFileByPath(name); err != nil {
			continue
		}
		if slices.Contains(public, int32(i)) {
			desc.PublicDependency = append(desc.PublicDependency, int32(len(desc.Dependency)))
		}
		desc.Dependency = append(desc.Dependency, name)
	}
	return nil
}

func dropExtensions(messages []*descriptorpb.DescriptorProto) {
	for _, m := range messages {
		m.Extension = nil
		dropExtensions(m.NestedType)
	}
}

// parseProto reads a .proto file, or a descriptor in base64. Most clients register the latter, and some registries
// give it back as it came.
func parseProto(s source) (*descriptorpb.FileDescriptorProto, error) {
	if serialized, err := base64.StdEncoding.DecodeString(s.text); err == nil {
		desc := new(descriptorpb.FileDescriptorProto)
		return desc, proto.UnmarshalOptions{RecursionLimit: maxDepth}.Unmarshal(serialized, desc)
	}
	if isNestedTooDeep(s.text) {
		return nil, errTooDeep
	}
	problems := reporter.NewHandler(nil)
	tree, err := parser.Parse(s.name, strings.NewReader(s.text), problems)
	if err != nil {
		return nil, err
	}
	// The parser's validation would refuse a map that is written out as a message with the option map_entry, which
	// Confluent's registry does. protodesc validates the result.
	parsed, err := parser.ResultFromAST(tree, false, problems)
	if err != nil {
		return nil, err
	}
	desc := parsed.FileDescriptorProto()
	moveImpliedEntriesLast(desc.MessageType)
	_, err = protooptions.InterpretUnlinkedOptions(parsed)
	return desc, err
}

// isNestedTooDeep reports whether the brackets of a .proto file pass maxDepth. The parser has no such limit of its own,
// and would take gigabytes for a file of nothing else. Comments and strings are written as in Go.
func isNestedTooDeep(text string) bool {
	var tokens scanner.Scanner
	tokens.Init(strings.NewReader(text))
	tokens.Error = func(*scanner.Scanner, string) {} // The parser says what is wrong.
	depth := 0
	for token := tokens.Scan(); token != scanner.EOF && depth <= maxDepth; token = tokens.Scan() {
		switch token {
		case '{', '[', '<':
			depth++
		case '}', ']', '>':
			depth = max(0, depth-1)
		}
	}
	return depth > maxDepth
}

// moveImpliedEntriesLast makes the indexes of nested messages count only those that are written in the text, as
// Confluent's Java client does. The parser has put a message among them for each map field.
func moveImpliedEntriesLast(messages []*descriptorpb.DescriptorProto) {
	for _, m := range messages {
		var written, implied []*descriptorpb.DescriptorProto
		for _, nested := range m.NestedType {
			if nested.GetOptions().GetMapEntry() {
				implied = append(implied, nested)
			} else {
				written = append(written, nested)
			}
		}
		m.NestedType = slices.Concat(written, implied)
		moveImpliedEntriesLast(written)
	}
}
