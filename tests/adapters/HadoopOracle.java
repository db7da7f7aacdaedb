// Answers questions with Hadoop's own classes. Each line of input is a question, and gets one line of output.
// Fields are separated by spaces, and every one is hexadecimal after an x.

import java.io.*;
import java.nio.charset.StandardCharsets;
import java.util.*;
import java.util.stream.*;
import org.apache.hadoop.io.*;
import org.apache.hadoop.mapred.*;
import org.apache.hadoop.mapred.lib.*;
import org.apache.hadoop.mapred.lib.aggregate.*;

public class HadoopOracle {
    public static void main(String[] arguments) throws Exception {
        BufferedReader questions = new BufferedReader(new InputStreamReader(System.in));
        for (String line; (line = questions.readLine()) != null; ) {
            List<Text> fields = Arrays.stream(line.split(" "))
                    .map(field -> new Text(HexFormat.of().parseHex(field.substring(1))))
                    .toList();
            List<Text> items = fields.subList(3, fields.size());
            List<?> answer = answer(fields.get(0).toString(), fields.get(1), fields.get(2), items);
            System.out.println(answer.stream().map(HadoopOracle::hex).collect(Collectors.joining(" ")));
        }
    }

    static List<?> answer(String question, Text options, Text separator, List<Text> items) throws Exception {
        JobConf conf = new JobConf(false);
        conf.set("mapreduce.map.output.key.field.separator", separator.toString());
        conf.set("mapreduce.partition.keypartitioner.options", options.toString());
        conf.set("mapreduce.partition.keycomparator.options", options.toString());
        switch (question) {
            case "hash":
                return partitions(new HashPartitioner<>(), conf, items);
            case "partition":
                return partitions(new KeyFieldBasedPartitioner<>(), conf, items);
            case "compare":
                return comparisons(conf, items);
            case "aggregate":
                List<Text> results = new ArrayList<>();
                new ValueAggregatorReducer<Text, Text>()
                        .reduce(options, items.iterator(), (key, value) -> results.addAll(List.of(key, value)), null);
                return results;
            default:
                return lines(conf, items.get(0).copyBytes());
        }
    }

    static List<Integer> partitions(Partitioner<Text, Text> partitioner, JobConf conf, List<Text> keys) {
        partitioner.configure(conf);
        return keys.stream().map(key -> partitioner.getPartition(key, key, 13)).toList();
    }

    // Of each key with the next.
    static List<Integer> comparisons(JobConf conf, List<Text> keys) throws IOException {
        KeyFieldBasedComparator<Text, Text> comparator = new KeyFieldBasedComparator<>();
        comparator.configure(conf);
        List<Integer> signs = new ArrayList<>();
        for (int i = 1; i < keys.size(); i++) {
            byte[] a = serialized(keys.get(i - 1)), b = serialized(keys.get(i));
            // It reads a byte past an empty number, and in a real sort there is always one.
            byte[] paddedA = Arrays.copyOf(a, a.length + 2), paddedB = Arrays.copyOf(b, b.length + 2);
            int forward = comparator.compare(paddedA, 0, a.length, paddedB, 0, b.length);
            int backward = comparator.compare(paddedB, 0, b.length, paddedA, 0, a.length);
            // When both lack a field, each is said to come first. 2 stands for that.
            signs.add(forward != 0 && Integer.signum(forward) == Integer.signum(backward) ? 2 : Integer.signum(forward));
        }
        return signs;
    }

    static byte[] serialized(Text text) throws IOException {
        ByteArrayOutputStream bytes = new ByteArrayOutputStream();
        text.write(new DataOutputStream(bytes));
        return bytes.toByteArray();
    }

    static List<Text> lines(JobConf conf, byte[] file) throws IOException {
        LineRecordReader reader = new LineRecordReader(new ByteArrayInputStream(file), 0, file.length, conf);
        List<Text> found = new ArrayList<>();
        for (Text line = new Text(); reader.next(new LongWritable(), line); line = new Text()) found.add(line);
        return found;
    }

    static String hex(Object item) {
        byte[] bytes = item instanceof Text text ? text.copyBytes() : item.toString().getBytes(StandardCharsets.UTF_8);
        return "x" + HexFormat.of().formatHex(bytes);
    }
}
