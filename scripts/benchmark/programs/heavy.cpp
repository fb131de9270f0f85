// Takes the compiler a few seconds, in deep and ever-changing stacks.
#include <iostream>
#include <map>
#include <regex>

int main(int, char **argv)
{
    std::regex pattern(argv[1]);
    std::map<std::string, int> counts;
    std::smatch found;
    for (std::string line; std::getline(std::cin, line);)
        if (std::regex_search(line, found, pattern))
            counts[found[0]]++;
    for (auto &[word, count] : counts)
        std::cout << word << ' ' << count << '\n';
}
