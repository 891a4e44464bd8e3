"""Writes orders with Confluent's own serializers, in each format and with each place for the id.

Usage: produce.py BROKERS REGISTRY_URL TOPIC_PREFIX VERSION

An order refers to a schema for its address, and that to one for its country. Version 2 adds the field "coupon".
"""
import base64
import json
import sys
from datetime import datetime, timezone
from decimal import Decimal

from confluent_kafka import Producer
from confluent_kafka.schema_registry import (
    Schema,
    SchemaReference,
    SchemaRegistryClient,
    header_schema_id_serializer,
    prefix_schema_id_serializer,
    topic_subject_name_strategy,
)
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.schema_registry.confluent.type import decimal_pb2
from confluent_kafka.schema_registry.json_schema import JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format, timestamp_pb2

brokers, registry_url, topic_prefix, version = sys.argv[1:]
has_coupon = version == "2"
registry = SchemaRegistryClient({"url": registry_url})


def order(source, step):
    fields = {
        "source": source,
        "step": step,
        "order_id": 2**53 + 1,
        "total": Decimal("12345678901234567.50"),
        "placed": datetime(2026, 3, 1, 14, 0, 0, 123456, timezone.utc),
        "receipt": b"\xff\x00\xfe",
        "status": "PAID",
        "tags": {"größe": "XL"},
        "address": {"city": "Tromsø", "country": {"code": "NO"}},
    }
    return fields | {"coupon": "FREE"} if has_coupon else fields


def register(name, schema):
    """Registers a schema under its name, and returns the references of one that uses it."""
    registry.register_schema(name, schema)
    return [SchemaReference(name, name, 1)]


def avro(conf):
    def record(name, fields, references=()):
        text = {"type": "record", "name": name, "namespace": "shop", "fields": fields}
        return Schema(json.dumps(text), "AVRO", list(references))

    def field(name, kind):
        return {"name": name, "type": kind}

    country = register("shop.Country", record("Country", [field("code", "string")]))
    address = register("shop.Address", record("Address", [field("city", "string"), field("country", "shop.Country")], country))
    fields = [
        field("source", "string"),
        field("step", "int"),
        field("order_id", "long"),
        field("total", {"type": "bytes", "logicalType": "decimal", "precision": 20, "scale": 2}),
        field("placed", {"type": "long", "logicalType": "timestamp-micros"}),
        field("receipt", "bytes"),
        field("status", {"type": "enum", "name": "Status", "symbols": ["NEW", "PAID"]}),
        field("tags", {"type": "map", "values": "string"}),
        field("address", "shop.Address"),
    ]
    if has_coupon:
        fields.insert(1, field("coupon", ["null", "string"]) | {"default": None})
    return AvroSerializer(registry, record("Order", fields, address), conf=conf)


def json_schema(conf):
    def schema(properties, references=()):
        text = {"type": "object", "properties": properties, "required": list(properties)}
        return Schema(json.dumps(text), "JSON", list(references))

    def to_dict(fields, _):
        return fields | {
            "total": str(fields["total"]),
            "placed": fields["placed"].isoformat(),
            "receipt": base64.b64encode(fields["receipt"]).decode(),
        }

    country = register("country.json", schema({"code": {"type": "string"}}))
    address = register("address.json", schema({"city": {"type": "string"}, "country": {"$ref": "country.json"}}, country))
    properties = {"order_id": {"type": "integer"}, "address": {"$ref": "address.json"}}
    if has_coupon:
        properties["coupon"] = {"type": "string"}
    return JSONSerializer(schema(properties, address), registry, to_dict, conf=conf)


def protobuf_order_class():
    """Builds what protoc would, from descriptors. An order is not its file's first message, so it needs an index."""
    coupon = 'field { name: "coupon" number: 10 type: TYPE_STRING oneof_index: 0 proto3_optional: true } oneof_decl { name: "_coupon" }'
    files = [
        'name: "shop/country.proto" message_type { name: "Country" field { name: "code" number: 1 type: TYPE_STRING } }',
        """name: "shop/address.proto" dependency: "shop/country.proto"
        message_type { name: "Address"
          field { name: "city" number: 1 type: TYPE_STRING }
          field { name: "country" number: 2 type: TYPE_MESSAGE type_name: ".shop.Country" } }""",
        """name: "shop/order.proto" dependency: ["shop/address.proto", "%s", "%s"]
        enum_type { name: "Status" value { name: "NEW" number: 0 } value { name: "PAID" number: 1 } }
        message_type { name: "Refund" }
        message_type { name: "Order"
          field { name: "source" number: 1 type: TYPE_STRING }
          field { name: "step" number: 2 type: TYPE_INT32 }
          field { name: "order_id" number: 3 type: TYPE_INT64 }
          field { name: "total" number: 4 type: TYPE_MESSAGE type_name: ".confluent.type.Decimal" }
          field { name: "placed" number: 5 type: TYPE_MESSAGE type_name: ".google.protobuf.Timestamp" }
          field { name: "receipt" number: 6 type: TYPE_BYTES }
          field { name: "status" number: 7 type: TYPE_ENUM type_name: ".shop.Status" }
          field { name: "tags" number: 8 label: LABEL_REPEATED type: TYPE_MESSAGE type_name: ".shop.Order.TagsEntry" }
          field { name: "address" number: 9 type: TYPE_MESSAGE type_name: ".shop.Address" }
          nested_type { name: "TagsEntry" options { map_entry: true }
            field { name: "key" number: 1 type: TYPE_STRING } field { name: "value" number: 2 type: TYPE_STRING } }
          %s }""" % (timestamp_pb2.DESCRIPTOR.name, decimal_pb2.DESCRIPTOR.name, coupon if has_coupon else ""),
    ]
    pool = descriptor_pool.Default()
    for text in files:
        file = text_format.Parse('syntax: "proto3" package: "shop" ' + text, descriptor_pb2.FileDescriptorProto())
        for message in file.message_type:
            for field in [*message.field, *(field for nested in message.nested_type for field in nested.field)]:
                field.label = field.label  # protoc writes the default out.
        pool.AddSerializedFile(file.SerializeToString())
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("shop.Order"))


Order = protobuf_order_class()


def protobuf(conf):
    serializer = ProtobufSerializer(Order, registry, conf)

    def serialize(fields, context):
        total = decimal_pb2.Decimal(value=int(fields["total"] * 100).to_bytes(8, "big"), scale=2)
        return serializer(Order(**fields | {"total": total}), context)

    return serialize


producer = Producer({"bootstrap.servers": brokers, "enable.idempotence": True})
for place, write_id in {"prefix": prefix_schema_id_serializer, "header": header_schema_id_serializer}.items():
    conf = {"schema.id.serializer": write_id, "subject.name.strategy": topic_subject_name_strategy}
    serialize_key = AvroSerializer(registry, '"string"', conf=conf)
    for name, serializer in {"avro": avro, "protobuf": protobuf, "json": json_schema}.items():
        source = f"{name}-{place}"
        topic = f"{topic_prefix}-{source}"
        serialize = serializer(conf)
        for step in (2, 3) if has_coupon else (0, 1):
            headers = []
            key = serialize_key("cart-81", SerializationContext(topic, MessageField.KEY, headers))
            value = serialize(order(source, step), SerializationContext(topic, MessageField.VALUE, headers))
            producer.produce(topic, value, key, headers=headers)
sys.exit(producer.flush(60))
