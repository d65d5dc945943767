"""Annotates inside an existing Spark session, and queries the result.

Usage: spark-submit examples/spark_session.py INPUT OUTPUT
"""

import sys

from pyspark.sql import SparkSession

import combo_beam

corpus, output = sys.argv[1:]
spark = SparkSession.builder.getOrCreate()
combo_beam.annotate(corpus, output, runner="pyspark")

words = spark.read.parquet(f"{output}/parquet").selectExpr("explode(upos) AS upos")
print(words.count(), "words")
words.groupBy("upos").count().orderBy("count", ascending=False).show()
