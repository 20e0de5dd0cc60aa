#include <algorithm>
#include <pugixml.hpp>

#include "cairn/core/text_file.h"
#include "cairn/data/sources/detection/label_files.h"

namespace cairn {
namespace {

/// Returns the file as UTF-8, from the encoding that its declaration names if it has one.
std::string read_xml_file(const DatasetSource& source, const Path& path) {
  if (source.files.info(path).bytes > kMaxLabelFileBytes) {
    refuse(path, " is over the limit of ", format_bytes(kMaxLabelFileBytes));
  }
  std::string bytes = read_file(source.files, path, kMaxLabelFileBytes);
  pugi::xml_document head;
  head.load_buffer(bytes.data(), bytes.find('>') + 1, pugi::parse_declaration, pugi::encoding_utf8);
  const std::string declared = lowercase(head.child("xml").attribute("encoding").value());
  // Files that say GB2312 have the characters that its successors added too.
  const std::string encoding = declared.starts_with("gb") ? "GB18030" : declared;
  // A declaration that could be read as ASCII is not in UTF-16, whatever it says.
  if (declared.empty() || declared.starts_with("utf-16")) {
    return decode_text(std::move(bytes), path, data_encoding(source.config.data.encoding));
  }
  return decode_text(std::move(bytes), path,
                     {.name = encoding,
                      .remedy = "save it in the encoding that its first line declares, or remove "
                                "that declaration and set data.encoding"});
}

/// Counts the boxes at any depth, but for those of an object's parts, such as hands.
size_t count_boxes(pugi::xml_node root) {
  size_t count = 0;
  root.find_node([&count](pugi::xml_node node) {
    const bool is_part = std::string_view(node.parent().name()) == "part";
    if (!is_part && lowercase(node.name()) == "bndbox") ++count;
    return false;
  });
  return count;
}

}  // namespace

void read_voc_labels(const DatasetSource& source, ImageLabels& labels) {
  const std::string text = read_xml_file(source, labels.file);
  LineCounter lines(text);
  const auto place = [&lines](ptrdiff_t offset) {
    return cat(":", lines.line_at(static_cast<size_t>(std::max<ptrdiff_t>(offset, 0))));
  };
  pugi::xml_document document;
  const pugi::xml_parse_result parsed =
      document.load_buffer(text.data(), text.size(), pugi::parse_default, pugi::encoding_utf8);
  if (!parsed) {
    refuse(labels.file, place(parsed.offset),
           ": this is not XML: ", lowercase(parsed.description()));
  }
  const pugi::xml_node root = document.child("annotation");
  if (!root) refuse(labels.file, ":1: this is not Pascal VOC's XML, which is an <annotation>");

  const auto number_in = [](pugi::xml_node parent, const char* name) {
    return parse_real(trimmed(parent.child_value(name)));
  };
  labels.width = number_in(root.child("size"), "width").value_or(0);
  labels.height = number_in(root.child("size"), "height").value_or(0);
  for (const pugi::xml_node node : root.children("object")) {
    ImageLabels::Object& object = labels.objects.emplace_back();
    object.name = trimmed(node.child_value("name"));
    object.is_ignored = number_in(node, "difficult").value_or(0) != 0;
    object.place = place(node.offset_debug());
    const pugi::xml_node box = node.child("bndbox");
    for (size_t edge = 0; const char* name : {"xmin", "ymin", "xmax", "ymax"}) {
      const auto value = number_in(box, name);
      if (!value) {
        refuse(labels.file,
               box.child(name).empty() ? object.place : place(box.child(name).offset_debug()),
               ": this object's <bndbox> needs a number in <", name, ">");
      }
      object.edges.at(edge++) = *value;
    }
  }
  if (count_boxes(root) > labels.objects.size()) {
    labels.doubt = "a <bndbox> that is not the first of an <object> directly in the <annotation>";
  }
}

}  // namespace cairn
