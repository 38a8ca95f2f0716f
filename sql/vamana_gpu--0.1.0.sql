\echo Use "CREATE EXTENSION vamana_gpu" to load this file. \quit
