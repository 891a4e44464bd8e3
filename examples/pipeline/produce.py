#!/usr/bin/env python3
"""Creates the three topics, and writes 300 orders to them in Avro. Usage: produce.py BROKERS REGISTRY_URL"""
import json
import sys
from decimal import Decimal

from confluent_kafka import Producer
from confluent_kafka.admin import AdminClient, NewTopic
from confluent_kafka.schema_registry import SchemaRegistryClient, topic_subject_name_strategy
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.serialization import MessageField, SerializationContext

MONEY = {"type": "bytes", "logicalType": "decimal", "precision": 12, "scale": 2}

# Each topic's events have the order's id and one more field: its name, its type and its value here.
FIELDS = {
    "created": ("customer", "string", "c-7"),
    "paid": ("amount", MONEY, Decimal("19.90")),
    "shipped": ("carrier", "string", "post"),
}

brokers, registry_url = sys.argv[1:]
registry = SchemaRegistryClient({"url": registry_url})


def serializer_of(topic):
    name, avro_type, _ = FIELDS[topic]
    fields = [{"name": "order_id", "type": "string"}, {"name": name, "type": avro_type}]
    schema = json.dumps({"type": "record", "name": topic.title(), "fields": fields})
    return AvroSerializer(registry, schema, conf={"subject.name.strategy": topic_subject_name_strategy})


admin = AdminClient({"bootstrap.servers": brokers})
for creation in admin.create_topics([NewTopic(topic, num_partitions=6) for topic in FIELDS]).values():
    creation.result()

serializers = {topic: serializer_of(topic) for topic in FIELDS}
producer = Producer({"bootstrap.servers": brokers, "enable.idempotence": True})
for n in range(300):
    order_id = f"order-{n}"
    for topic, (name, _, value) in FIELDS.items():
        body = serializers[topic]({"order_id": order_id, name: value}, SerializationContext(topic, MessageField.VALUE))
        producer.produce(topic, key=order_id, value=body)
sys.exit(1 if producer.flush(60) else 0)
